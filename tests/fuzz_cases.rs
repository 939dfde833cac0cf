//! Replays the fuzzer's seed inputs, and every failing input that the fuzzer has found.

use inferload::internals::fuzz::TARGETS;

#[test]
fn no_saved_case_panics() {
    for (name, target) in TARGETS {
        let folder = format!("{}/tests/fuzz/cases/{name}", env!("CARGO_MANIFEST_DIR"));
        let cases: Vec<_> = std::fs::read_dir(folder).unwrap().flatten().collect();
        assert!(!cases.is_empty(), "{name} has no cases");
        for case in cases {
            let bytes = std::fs::read(case.path()).unwrap();
            assert!(std::panic::catch_unwind(|| target(&bytes)).is_ok(), "{:?}", case.path());
        }
    }
}
