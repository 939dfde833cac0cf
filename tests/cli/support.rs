//! Helpers that run the binary and read its output.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_inferload");

/// A scratch folder to run in.
pub struct Place(TempDir);

/// Splits at spaces, except inside single quotes.
fn words(line: &str) -> Vec<&str> {
    let parts = line.split('\'').enumerate();
    parts
        .flat_map(
            |(index, part)| {
                if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() }
            },
        )
        .collect()
}

impl Place {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A scratch folder that starts with a copy of the contents of `folder`.
    pub fn holding(folder: &str) -> Self {
        let place = Self::new();
        let mut copy = Command::new("cp");
        copy.arg("-r").arg(format!("{folder}/.")).arg(place.0.path());
        assert!(copy.status().unwrap().success());
        place
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Reads a JSON file. Every `results.json` that a test reads must also match its schema.
    pub fn json(&self, name: &str) -> Value {
        let value = serde_json::from_str(&self.read(name)).unwrap();
        if name.ends_with("results.json") {
            crate::schema::assert_valid_results(&value);
        }
        value
    }

    /// Starts the binary after a shell command such as `ulimit -n 256`.
    pub fn spawn_after(&self, shell: &str, arguments: &str) -> Process {
        // Reset the signals, because tests that a shell starts in the background ignore Ctrl-C.
        let mut command = Command::new("env");
        command
            .args([
                "--default-signal=INT,HUP,TERM",
                "sh",
                "-c",
                &format!("{shell} && exec \"$0\" \"$@\""),
                BINARY,
            ])
            .args(words(arguments));
        command
            .current_dir(self.0.path())
            .env_remove("OPENAI_API_KEY")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Process(Some(command.spawn().unwrap()))
    }

    pub fn spawn(&self, arguments: &str) -> Process {
        self.spawn_after("true", arguments)
    }

    pub fn inferload(&self, arguments: &str) -> Output {
        self.spawn(arguments).wait()
    }

    /// The records of a cell in the folder `out`, sorted by phase and index.
    pub fn records_in(&self, out: &str, cell: &Value) -> Vec<Value> {
        let text =
            self.read(&format!("{out}/cells/{}/requests.jsonl", cell["id"].as_str().unwrap()));
        let mut records: Vec<Value> =
            text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        records.sort_by_key(|record| (record["phase"] == "measure", record["index"].as_u64()));
        records
    }

    /// Every file's path and text.
    pub fn files(&self) -> Vec<(PathBuf, String)> {
        fn walk(path: &Path) -> Vec<(PathBuf, String)> {
            match std::fs::read_dir(path) {
                Ok(entries) => entries.flat_map(|entry| walk(&entry.unwrap().path())).collect(),
                Err(_) => vec![(
                    path.to_owned(),
                    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into(),
                )],
            }
        }
        let mut files = walk(self.0.path());
        files.sort();
        files
    }
}

/// A running process. Dropping this value kills the process.
pub struct Process(Option<Child>);

impl Process {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.0.as_ref().unwrap()), signal).unwrap();
    }

    pub fn wait(mut self) -> Output {
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!stderr.contains("panicked"), "{stderr}");
        Output { code: output.status.code(), stdout, stderr }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.take().map(|mut child| child.kill().and_then(|()| child.wait()));
    }
}

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Whether stdout or stderr contains the text, ignoring line wrapping.
    pub fn has(&self, text: &str) -> bool {
        format!("{} {}", self.stdout, self.stderr)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .contains(text)
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.has(text), "no {text:?} in:\n{}\n{}", self.stdout, self.stderr);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// A finished `inferload run`.
pub struct Run {
    pub place: Place,
    pub output: Output,
    pub results: Value,
}

impl Run {
    pub fn at(place: Place, arguments: &str, code: i32) -> Self {
        let output = place.inferload(&format!("run -o out {arguments}"));
        output.exits(code);
        Self { results: place.json("out/results.json"), place, output }
    }

    /// Runs against a URL. Like every helper, it adds only addresses, so that a test shows all its
    /// flags.
    pub fn against(url: &str, arguments: &str, code: i32) -> Self {
        Self::at(Place::new(), &format!("--url {url} {arguments}"), code)
    }

    pub fn cells(&self) -> &[Value] {
        self.results["cells"].as_array().unwrap()
    }

    pub fn cell(&self) -> &Value {
        &self.results["cells"][0]
    }

    /// A number from the first cell, at a path such as `ttft_ms.p50`.
    #[track_caller]
    pub fn figure(&self, path: &str) -> f64 {
        figure(self.cell(), path)
    }

    pub fn records(&self) -> Vec<Value> {
        self.place.records_in("out", self.cell())
    }

    /// The measured records of the first cell.
    pub fn measured(&self) -> Vec<Value> {
        let mut records = self.records();
        records.retain(|record| record["phase"] == "measure");
        records
    }

    /// Checks `results.md`, which has the findings and tables that the terminal leaves out.
    #[track_caller]
    pub fn reports(&self, text: &str) -> &Self {
        let report = self.place.read("out/results.md").replace('\\', "");
        assert!(report.contains(text), "no {text:?} in:\n{report}");
        self
    }

    pub fn warns(&self, code: &str) -> bool {
        warns(self.cell(), code)
    }
}

#[track_caller]
pub fn figure(value: &Value, path: &str) -> f64 {
    let number = value.pointer(&format!("/{}", path.replace('.', "/"))).and_then(Value::as_f64);
    number.unwrap_or_else(|| panic!("no {path} in {value:#}"))
}

pub fn warns(value: &Value, code: &str) -> bool {
    value["warnings"].as_array().unwrap().iter().any(|warning| warning["code"] == code)
}

/// A running `inferload sim`.
pub struct Sim {
    pub url: String,
    pub place: Place,
    _process: Process,
}

impl Sim {
    pub fn start(arguments: &str) -> Self {
        Self::at(Place::new(), arguments)
    }

    pub fn at(place: Place, arguments: &str) -> Self {
        let mut process = place.spawn(&format!("sim --port 0 {arguments}"));
        let line = BufReader::new(process.0.as_mut().unwrap().stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        Self { url: line.rsplit(' ').next().unwrap().to_owned(), place, _process: process }
    }
}
