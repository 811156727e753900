//! A folder to run the program in.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_anabranch");
/// The keys of the tests' object store, and an address at which there is none, so that no test
/// reaches a real one.
pub const NO_STORE: [(&str, &str); 3] = [
    ("AWS_ACCESS_KEY_ID", "tester"),
    ("AWS_SECRET_ACCESS_KEY", "store-secret"),
    ("AWS_ENDPOINT_URL", "http://127.0.0.1:9"),
];

/// Where the tests' processes find their cluster key, in place of the user's own.
const CONFIG_HOME: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/config");

pub struct Sandbox {
    folder: TempDir,
    /// The program's temporary folder.
    pub scratch: TempDir,
    /// The environment of its commands.
    pub variables: Vec<(&'static str, String)>,
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// A command that has the tests' cluster key.
pub fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command
        .env("XDG_CONFIG_HOME", CONFIG_HOME)
        .env_remove("ANABRANCH_CLUSTER_KEY");
    command
}

impl Sandbox {
    pub fn new() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            scratch: TempDir::new().unwrap(),
            variables: Vec::new(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// The names in a folder, hidden ones too, in order.
    pub fn list(&self, name: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(name)).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// The lines below the header of a CSV file, or of each such file below a folder.
    pub fn rows(&self, name: &str) -> Vec<String> {
        if self.path(name).is_file() {
            return self.read(name).lines().skip(1).map(str::to_owned).collect();
        }
        let visible = self
            .list(name)
            .into_iter()
            .filter(|file| !file.starts_with('.'));
        visible
            .flat_map(|file| self.rows(&format!("{name}/{file}")))
            .collect()
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = command(program);
        command
            .current_dir(self.folder.path())
            .env("TMPDIR", self.scratch.path())
            .env_remove("ANABRANCH_CONSOLIDATE");
        command
            .env("XDG_STATE_HOME", self.path(".state"))
            .env_remove("ANABRANCH_CLUSTER");
        command
            .env_remove("ANABRANCH_STATE")
            .env_remove("ANABRANCH_TOKEN");
        command.envs(NO_STORE).envs(self.variables.iter().cloned());
        command
    }

    /// Adds a shell script to the programs that its commands find.
    pub fn install(&self, name: &str, script: &str) {
        self.write(".bin/script", format!("#!/bin/bash\n{script}\n"));
        // A file that this process had open for writing could be busy while another test forks.
        self.printed(&format!("install .bin/script .bin/{name}"));
    }

    /// Runs a shell command. One that hangs is ended, and so fails.
    pub fn shell(&self, line: &str) -> Output {
        let line = format!("PATH=$PWD/.bin:$PATH; anabranch() {{ '{PROGRAM}' \"$@\"; }}; {line}");
        self.command("timeout")
            .args(["-s", "KILL", "300", "bash", "-c", &line])
            .output()
            .unwrap()
    }

    /// The standard output of a shell command, which must succeed.
    pub fn printed(&self, line: &str) -> String {
        let output = self.shell(line);
        assert!(
            output.status.success(),
            "{line}\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// The standard error of a shell command, which must fail as a run does.
    pub fn refused(&self, line: &str) -> String {
        let output = self.shell(line);
        assert_eq!(
            output.status.code(),
            Some(1),
            "{line}\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stderr).unwrap()
    }

    /// Runs `pipeline`, which must succeed, and returns its report.
    pub fn run(&self, pipeline: &str, flags: &str) -> Value {
        self.write("pipeline.yaml", pipeline);
        let output = self.shell(&format!(
            "anabranch run pipeline.yaml --report report.json {flags}"
        ));
        assert!(
            output.status.success(),
            "{flags}\n{pipeline}\n{}\n{}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        );
        serde_json::from_str(&self.read("report.json")).unwrap()
    }
}

/// A CSV file of `rows` lines, each made from its number.
pub fn csv(header: &str, rows: usize, line: impl Fn(usize) -> String) -> String {
    std::iter::once(header.to_owned())
        .chain((0..rows).map(line))
        .map(|line| line + "\n")
        .collect()
}

pub fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}
