//! `anabranch import`.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anabranch_kettle::{
    Import, Options, Project, Purpose, import, is_importable, is_job, supported_entries,
    supported_steps,
};
use anabranch_pipeline::PROJECT_FILE;
use clap::Args;
use itertools::Itertools;
use walkdir::{DirEntry, WalkDir};

use super::args::name_and_value;
use super::console;
use crate::Error;
use crate::origin::Origin;

#[derive(Args)]
pub(super) struct ImportArgs {
    /// A .ktr, .kjb, .hpl or .hwf file, or a folder that holds some
    #[arg(required_unless_present = "steps")]
    source: Option<PathBuf>,
    /// The file or the folder to write [default: standard output, or for a folder only the report]
    #[arg(long, short, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Give a variable a value, which becomes its parameter's default; repeat for each
    #[arg(long = "param", short, value_name = "NAME=VALUE", value_parser = name_and_value)]
    params: Vec<(String, String)>,
    /// List the steps and the job entries that are carried over
    #[arg(long, exclusive = true)]
    steps: bool,
}

pub(super) fn execute(arguments: &ImportArgs) -> Result<(), Error> {
    let Some(source) = arguments.source.as_deref().filter(|_| !arguments.steps) else {
        return console::data(|out| write!(out, "{}\n{}", supported_steps(), supported_entries()));
    };
    if source.is_dir() {
        return folder(source, arguments);
    }
    if arguments.output.as_deref().is_some_and(is_importable) {
        return Err(Error::invalid(
            "--output names a file of Kettle's or Hop's; end it in .yaml",
        ));
    }
    let name = arguments.output.as_deref().and_then(Path::file_name);
    let purpose = name.map_or(Purpose::Print, |name| {
        Purpose::Save(name.to_string_lossy().into_owned())
    });
    let imported = file(source, arguments.output.as_deref(), purpose, arguments)?;
    match (&imported.text, &arguments.output) {
        (None, _) => Err(Error::blocked(source, &imported)),
        (Some(text), None) => console::data(|out| out.write_all(text.as_bytes())),
        (Some(_), Some(_)) => Ok(()),
    }
}

/// Translates one file, warns of its differences, and writes it to `target` if there is one and
/// nothing blocks it.
fn file(
    source: &Path,
    target: Option<&Path>,
    purpose: Purpose<'_>,
    arguments: &ImportArgs,
) -> Result<Import, Error> {
    let failed = |error: io::Error| {
        Error::failed(format!("{}: {error}", target.unwrap_or(source).display()))
    };
    let way_to_file =
        way(target.map_or(Path::new("."), folder_of), folder_of(source)).map_err(failed)?;
    let imported = import(
        source,
        &Options {
            variables: arguments.params.iter().cloned().collect(),
            way_to_file,
            purpose,
        },
    );
    if let Some(text) = &imported.text {
        console::warnings(
            &Origin::new(&source.to_string_lossy(), &imported.source),
            &imported.differences,
        );
        if let Some(target) = target {
            for (name, text) in &imported.companions {
                replace(&target.with_file_name(name), text).map_err(failed)?;
            }
            replace(target, text).map_err(failed)?;
        }
    }
    Ok(imported)
}

fn folder_of(file: &Path) -> &Path {
    file.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// The path that leads from one folder to another. Neither need be there yet.
fn way(from: &Path, to: &Path) -> io::Result<PathBuf> {
    let real = |path: &Path| {
        let whole = std::path::absolute(path)?;
        let found = whole.ancestors().find_map(|above| {
            Some(
                above
                    .canonicalize()
                    .ok()?
                    .join(whole.strip_prefix(above).ok()?),
            )
        });
        io::Result::Ok(found.unwrap_or(whole))
    };
    let from = real(from)?;
    let to = real(to)?;
    let shared = from
        .iter()
        .zip(&to)
        .take_while(|(ours, theirs)| ours == theirs)
        .count();
    // Folders that share only the root are unlikely to be moved together.
    Ok(if shared <= 1 {
        to
    } else {
        from.iter()
            .skip(shared)
            .map(|_| "..".as_ref())
            .chain(to.iter().skip(shared))
            .collect()
    })
}

/// The file is whole or as it was, whatever happens.
fn replace(target: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(folder_of(target))?;
    let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
    let mut staged = tempfile::Builder::new()
        .permissions(permissions)
        .tempfile_in(folder_of(target))?;
    staged.write_all(text.as_bytes())?;
    staged
        .persist(target)
        .map(drop)
        .map_err(|error| error.error)
}

fn folder(source: &Path, arguments: &ImportArgs) -> Result<(), Error> {
    // It follows no link to a folder, which could lead back here.
    let all: Vec<_> = WalkDir::new(source)
        .sort_by_file_name()
        .into_iter()
        .try_collect()
        .map_err(Error::failed)?;
    let files = all.into_iter().map(DirEntry::into_path);
    let files = files
        .filter(|path| path.is_file() && is_importable(path))
        .collect_vec();
    if files.is_empty() {
        return Err(Error::invalid(format!(
            "{} holds no .ktr, .kjb, .hpl or .hwf file",
            source.display()
        )));
    }
    if let Some(path) = arguments.output.as_ref().map(|it| it.join(PROJECT_FILE))
        && path.exists()
        && !fs::read_to_string(&path).is_ok_and(|text| Project::is_replaceable(&text))
    {
        return Err(Error::invalid(format!(
            "{} is not the file of an earlier import, so it is not replaced; give --output another folder",
            path.display()
        )));
    }
    let project = Project::new(source, &files);
    let mut summary = Summary::default();
    for path in &files {
        let name = path.strip_prefix(source).unwrap_or(path);
        let target = arguments.output.as_ref();
        let target = target.map(|folder| folder.join(name.with_file_name(project.name_of(path))));
        let imported = file(
            path,
            target.as_deref(),
            Purpose::Project(&project),
            arguments,
        )?;
        let companions = imported.companions.iter().map(|(_, text)| text);
        imported
            .text
            .iter()
            .chain(companions)
            .for_each(|text| project.note_environment(text));
        if imported.text.is_none() {
            console::error(&Error::blocked(path, &imported));
        }
        summary.add(name, imported);
    }
    if let Some(folder) = &arguments.output {
        let path = folder.join(PROJECT_FILE);
        replace(&path, &project.file())
            .map_err(|error| Error::failed(format!("{}: {error}", path.display())))?;
    }
    console::data(|out| writeln!(out, "{}", summary.text(&project)))?;
    match summary.counts.iter().map(|it| it.all - it.converted).sum() {
        0_usize => Ok(()),
        blocked => Err(Error::invalid(format!(
            "{blocked} of the files could not be converted"
        ))),
    }
}

/// What has come of a folder's files.
#[derive(Default)]
struct Summary {
    /// One for each file.
    lines: Vec<String>,
    /// Of the transformations, and of the jobs.
    counts: [Count; 2],
    /// For each type of step or entry, how many files it blocks.
    blocked_by: BTreeMap<String, usize>,
}

#[derive(Default)]
struct Count {
    converted: usize,
    all: usize,
}

impl Summary {
    fn add(&mut self, name: &Path, imported: Import) {
        let count = &mut self.counts[usize::from(is_job(name))];
        count.all += 1;
        if imported.text.is_some() {
            count.converted += 1;
            return self.lines.push(format!("converted  {}", name.display()));
        }
        let causes = match imported.blockers.first() {
            Some(first) if imported.blocking_types.is_empty() => first.message.clone(),
            _ => imported.blocking_types.iter().join(", "),
        };
        self.lines
            .push(format!("blocked    {}: {causes}", name.display()));
        for kind in imported.blocking_types {
            *self.blocked_by.entry(kind).or_default() += 1;
        }
    }

    fn text(&self, project: &Project) -> String {
        let mut lines = self.lines.clone();
        let [transformations, jobs] = &self.counts;
        let converted = transformations.converted + jobs.converted;
        lines.push(format!(
            "\n{converted} of {} converted",
            transformations.all + jobs.all
        ));
        if jobs.all > 0 {
            for (count, kind) in [(transformations, "transformations"), (jobs, "jobs")] {
                lines.push(format!("  {kind}: {} of {}", count.converted, count.all));
            }
        }
        lines.extend((!self.blocked_by.is_empty()).then(|| "\nfiles  blocked by".to_owned()));
        let worst_first = self
            .blocked_by
            .iter()
            .sorted_by_key(|(_, files)| std::cmp::Reverse(**files));
        lines.extend(worst_first.map(|(kind, files)| format!("{files:>5}  {kind}")));
        for (how, names) in project.variables_to_set() {
            lines.push(format!("\nbefore a run, {how}:\n  {}", names.join("\n  ")));
        }
        lines.join("\n")
    }
}
