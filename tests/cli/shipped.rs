//! The plans that are built into the binary.

use crate::support::Place;

#[test]
fn every_file_in_workloads_is_listed_and_printed_unchanged() {
    let place = Place::new();
    let list = place.inferload("plans");
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/workloads")).unwrap() {
        let path = file.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let line = list.stdout.lines().find(|line| line.starts_with(&format!("{name} "))).unwrap();
        assert!(line.ends_with(['.', '?']) && line.chars().count() <= 100, "{line}");
        let printed = place.inferload(&format!("plans {name}")).stdout;
        assert_eq!(printed, std::fs::read_to_string(path).unwrap());
    }
}

#[test]
fn a_name_gives_the_same_cells_as_its_printed_copy() {
    let place = Place::new();
    place.write("copy.toml", place.inferload("plans b300-pass1").stdout);
    let [by_name, by_file] = ["b300-pass1", "copy.toml"]
        .map(|plan| place.inferload(&format!("run {plan} --dry-run --json")).exits(0).json());
    assert_eq!(by_name["cells"].as_array().unwrap().len(), 324);
    assert_eq!(by_name, by_file);
}

#[test]
fn a_file_hides_a_shipped_plan_but_a_folder_does_not() {
    let place = Place::new();
    place.write("b300-pass1", "sim = true");
    place.inferload("run b300-pass1 --dry-run").exits(0).says("1 cell,");
    std::fs::remove_file(place.path("b300-pass1")).unwrap();
    std::fs::create_dir(place.path("b300-pass1")).unwrap();
    place.inferload("run b300-pass1 --dry-run").exits(0).says("324 cells,");
}

#[test]
fn a_missing_file_is_never_replaced_by_a_shipped_plan() {
    let place = Place::new();
    for path in ["demo.toml", "workloads/demo.toml", "./demo"] {
        place.inferload(&format!("run {path}")).exits(2).says(path).says("write only `demo`");
    }
    place.inferload("run dmeo").exits(2).says("dmeo does not exist").says("inferload plans");
    place.inferload("plans dmeo").exits(2).says("demo");
}

#[test]
fn an_edited_copy_is_never_ignored() {
    let place = Place::new();
    let shipped = place.inferload("plans mix").stdout;
    place.write("mix.toml", &shipped);
    place.inferload("run mix --dry-run").exits(0);
    place.write("mix.toml", format!("seed = 7\n{shipped}"));
    place.inferload("run mix --dry-run").exits(2).says("give mix.toml to use the file");
    place.write("mine.toml", "sim = true");
    place.inferload("run mine").exits(2).says("or give mine.toml");
}
