//! `anabranch import`.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anabranch_kettle::{Import, Options, import, is_importable, supported_steps};
use clap::Args;
use itertools::Itertools;
use walkdir::{DirEntry, WalkDir};

use super::args::name_and_value;
use super::console;
use crate::Error;
use crate::origin::Origin;

#[derive(Args)]
pub(super) struct ImportArgs {
    /// A .ktr or .hpl file, or a folder that holds some
    #[arg(required_unless_present = "steps")]
    source: Option<PathBuf>,
    /// The file or the folder to write [default: standard output, or for a folder only the report]
    #[arg(long, short, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Give a variable a value, which becomes its parameter's default; repeat for each
    #[arg(long = "param", short, value_name = "NAME=VALUE", value_parser = name_and_value)]
    params: Vec<(String, String)>,
    /// List the steps that are carried over
    #[arg(long, exclusive = true)]
    steps: bool,
}

pub(super) fn execute(arguments: &ImportArgs) -> Result<(), Error> {
    let Some(source) = arguments.source.as_deref().filter(|_| !arguments.steps) else {
        return console::data(|out| out.write_all(supported_steps().as_bytes()));
    };
    if source.is_dir() {
        return folder(source, arguments);
    }
    if arguments.output.as_deref().is_some_and(is_importable) {
        return Err(Error::invalid(
            "--output names a file of Kettle's or Hop's; end it in .yaml",
        ));
    }
    let imported = file(source, arguments.output.as_deref(), arguments)?;
    match (&imported.pipeline, &arguments.output) {
        (None, _) => Err(Error::blocked(source, &imported)),
        (Some(text), None) => console::data(|out| out.write_all(text.as_bytes())),
        (Some(_), Some(_)) => Ok(()),
    }
}

/// Translates one file, warns of its differences, and writes it to `target` if there is one and
/// nothing blocks it.
fn file(source: &Path, target: Option<&Path>, arguments: &ImportArgs) -> Result<Import, Error> {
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
        },
    );
    if let Some(text) = &imported.pipeline {
        console::warnings(
            &Origin::new(&source.to_string_lossy(), &imported.source),
            &imported.differences,
        );
        target
            .map_or(Ok(()), |target| replace(target, text))
            .map_err(failed)?;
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
    let mut lines = Vec::new();
    let mut blocked_by = BTreeMap::<String, usize>::new();
    let mut taken = HashSet::new();
    let mut converted = 0;
    let mut blocked = 0;
    for path in all.iter().map(DirEntry::path).filter(|path| path.is_file()) {
        let name = path.strip_prefix(source).unwrap_or(path);
        if path
            .extension()
            .is_some_and(|extension| extension == "kjb" || extension == "hwf")
        {
            lines.push(format!(
                "skipped    {}: a job, which `anabranch job add --after` replaces",
                name.display()
            ));
        }
        if !is_importable(path) {
            continue;
        }
        let own = Some(name.with_extension("yaml")).filter(|own| taken.insert(own.clone()));
        let target = arguments
            .output
            .as_ref()
            .map(|folder| folder.join(own.unwrap_or_else(|| name.with_added_extension("yaml"))));
        let imported = file(path, target.as_deref(), arguments)?;
        if imported.pipeline.is_some() {
            converted += 1;
            lines.push(format!("converted  {}", name.display()));
            continue;
        }
        console::error(&Error::blocked(path, &imported));
        blocked += 1;
        let causes =
            Some(imported.blocking_types.iter().join(", ")).filter(|types| !types.is_empty());
        let first = || {
            imported
                .blockers
                .first()
                .map(|blocker| blocker.message.clone())
                .unwrap_or_default()
        };
        lines.push(format!(
            "blocked    {}: {}",
            name.display(),
            causes.unwrap_or_else(first)
        ));
        imported
            .blocking_types
            .into_iter()
            .for_each(|kind| *blocked_by.entry(kind).or_default() += 1);
    }
    if converted + blocked == 0 {
        return Err(Error::invalid(format!(
            "{} holds no .ktr or .hpl file",
            source.display()
        )));
    }
    lines.push(format!(
        "\n{converted} of {} converted",
        converted + blocked
    ));
    lines.extend((!blocked_by.is_empty()).then(|| "\nfiles  blocked by".to_owned()));
    let worst_first = blocked_by
        .into_iter()
        .sorted_by_key(|(_, files)| std::cmp::Reverse(*files));
    lines.extend(worst_first.map(|(kind, files)| format!("{files:>5}  {kind}")));
    console::data(|out| writeln!(out, "{}", lines.join("\n")))?;
    if blocked == 0 {
        Ok(())
    } else {
        Err(Error::invalid(format!(
            "{blocked} of the files could not be converted"
        )))
    }
}
