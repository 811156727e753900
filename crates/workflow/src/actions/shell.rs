//! `shell`. The program runs in a process group of its own, which ends if the task is stopped or this
//! process dies.

use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use anabranch_core::columns::abbreviate;
use anabranch_core::{AtPath, Error, OrLog, Result};
use anabranch_pipeline::{Argument, Diagnostic, Map, Node, Parameters};
use rustix::process::{Pid, Signal, kill_process_group};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Action, Context, Effect, Options};
use crate::fault::Fault;
use crate::paths::Resource;
use crate::scope::Scope;

const POLL: Duration = Duration::from_millis(5);
/// A program that has not stopped so long after it was asked to is killed.
const GRACE: Duration = Duration::from_secs(3);
/// What a program has left running may keep its output open. That is read for so long after its end.
const LAST_LINES: Duration = Duration::from_millis(500);
const MAX_LINE_BYTES: u64 = 64 << 10;
const WAITING_LINES: usize = 256;
/// Its input ends only if this process dies.
const WATCHDOG: &str = "trap '' TERM; read line; kill -KILL 0";
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];
const SHELL_SYNTAX: &str = ";&|<>$`'\"\\()*?\n";

/// Runs a program. It fails unless the program exits with 0.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Shell {
    /// The program and its arguments. No shell reads them.
    command: Vec<String>,
    /// Where it runs. Default: the workflow's folder.
    folder: Option<String>,
    /// Variables to add to its environment. One that is a null parameter is left as it is.
    #[serde(default)]
    env: Map<Argument>,
}

struct Program {
    name: String,
    arguments: Vec<String>,
    folder: PathBuf,
    env: Map<Argument>,
}

impl Options for Shell {
    const NAME: &str = "shell";
    const SHORT_FOR: Option<&str> = Some("command");

    fn into_action(self, scope: &Scope<'_>, node: &Node) -> Result<Action, Fault> {
        let command = node.get("command").unwrap_or(node);
        let program = match (self.command.split_first(), command.items()) {
            (Some((name, arguments)), Some(written)) => check_script(name, written, &scope.params)
                .map(|()| Program {
                    name: name.clone(),
                    arguments: arguments.to_vec(),
                    folder: scope
                        .workflow
                        .folder
                        .join(self.folder.as_deref().unwrap_or(".")),
                    env: self.env,
                }),
            _ => Err(
                Diagnostic::new("`shell` takes a list: the program, and then each argument").help(
                    "write [gzip, out.csv]; for pipes and redirections, [sh, -c, \"SCRIPT\"]",
                ),
            ),
        };
        Action::effect(program, scope, node)
    }
}

/// Refuses a value that a shell would read as syntax, where it is put into the script after `-c`.
fn check_script(program: &str, written: &[Node], params: &Parameters) -> Result<(), Diagnostic> {
    let text_of = |node: &Node| node.name().value;
    let is_shell = |name: &str| {
        name.rsplit('/')
            .next()
            .is_some_and(|name| SHELLS.contains(&name))
    };
    // The shell may follow a program that starts it, such as `env` or `sudo`.
    let mut rest = written.iter().enumerate().skip_while(|(at, it)| match at {
        0 => !is_shell(program),
        _ => !is_shell(&text_of(it)),
    });
    rest.find(|(_, it)| {
        text_of(it)
            .strip_prefix('-')
            .is_some_and(|flags| !flags.starts_with('-') && flags.contains('c'))
    });
    let Some((_, script)) = rest.find(|(_, it)| !text_of(it).starts_with('-')) else {
        return Ok(());
    };
    let text = script.text().unwrap_or_default().replace("$${", "");
    for (name, parameter) in params.iter() {
        let reference = format!("${{{name}}}");
        let is_syntax = parameter
            .text
            .as_ref()
            .is_some_and(|it| it.contains(|c| SHELL_SYNTAX.contains(c)));
        if is_syntax && text.contains(&reference) && text != reference {
            let unsafe_value =
                format!("the shell would read the value of `{name}` as a part of the script");
            let help =
                format!("pass it as an argument: [sh, -c, 'echo \"$1\"', sh, \"{reference}\"]");
            return Err(Diagnostic::new(unsafe_value).at(script.span).help(help));
        }
    }
    Ok(())
}

impl Effect for Program {
    fn perform(&self, context: &Context<'_>) -> Result<()> {
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG]).process_group(0);
        watchdog
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut watchdog = watchdog.spawn().at_path("/bin/sh")?;
        let result = self.run_in(Pid::from_child(&watchdog), context);
        watchdog
            .kill()
            .and_then(|()| watchdog.wait())
            .at_path("/bin/sh")?;
        result
    }

    fn lands_once(&self) -> bool {
        false
    }

    fn makes(&self) -> Option<Resource> {
        Some(Resource::Anything)
    }
}

impl Program {
    fn run_in(&self, group: Pid, context: &Context<'_>) -> Result<()> {
        let folder = self.folder.canonicalize().at_path(&self.folder)?;
        let not_started =
            |error| Error::user(format!("`{}` cannot be started: {error}", self.name));
        let (mut child, lines) = self.start(folder, group).map_err(not_started)?;
        let mut last_line = None;
        let mut take_line = |pause| match lines.recv_timeout(pause) {
            Ok(line) => {
                context.print(last_line.insert(line));
                true
            }
            Err(ended) => ended == RecvTimeoutError::Timeout,
        };
        let status = wait(&mut child, group, context, || take_line(POLL));
        let ended = Instant::now();
        while ended.elapsed() < LAST_LINES && take_line(POLL) {}
        match status? {
            status if status.success() => Ok(()),
            status => {
                let said = last_line
                    .map(|line| format!(": {}", abbreviate(&context.scope.params.redact(&line))));
                let how = status
                    .code()
                    .map_or(status.to_string(), |code| format!("exit status {code}"));
                Err(Error::user(format!(
                    "`{}` has ended with {how}{}",
                    self.name,
                    said.unwrap_or_default()
                )))
            }
        }
    }

    fn start(&self, folder: PathBuf, group: Pid) -> io::Result<(Child, Receiver<String>)> {
        let (printed, output) = io::pipe()?;
        let mut command = match self.name.contains('/') {
            true => Command::new(folder.join(&self.name)),
            false => Command::new(&self.name),
        };
        command.args(&self.arguments).current_dir(folder);
        command.envs(
            self.env
                .iter()
                .filter_map(|(name, value)| Some((&name.value, value.0.as_ref()?))),
        );
        command.process_group(group.as_raw_nonzero().get());
        command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output);
        let lines = lines_of(printed)?;
        Ok((command.spawn()?, lines))
    }
}

/// Calls `listen` until the child has ended, which says whether anything can still print.
/// If the task is stopped, all of the `group` is ended.
fn wait(
    child: &mut Child,
    group: Pid,
    context: &Context<'_>,
    mut listen: impl FnMut() -> bool,
) -> Result<ExitStatus> {
    let signal = |signal| kill_process_group(group, signal).or_log("stop a task's programs");
    let mut asked: Option<Instant> = None;
    loop {
        let is_silent = !listen();
        let status = child.try_wait().at_path("the program")?;
        match (status, asked) {
            (Some(status), None) => return Ok(status),
            (None, None) if context.token.is_cancelled() => {
                signal(Signal::TERM);
                asked = Some(Instant::now());
            }
            (_, Some(asked)) if status.is_some() && is_silent || asked.elapsed() > GRACE => {
                signal(Signal::KILL);
                return child
                    .wait()
                    .at_path("the program")
                    .and(Err(Error::Cancelled));
            }
            _ if is_silent => std::thread::sleep(POLL),
            _ => {}
        }
    }
}

fn lines_of(printed: PipeReader) -> io::Result<Receiver<String>> {
    let (sender, lines) = sync_channel(WAITING_LINES);
    std::thread::Builder::new().spawn(move || {
        let mut printed = BufReader::new(printed);
        let mut line = Vec::new();
        while let Ok(1..) = printed
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
        {
            // Once the task has ended, what it has left running must still be able to print.
            sender
                .send(String::from_utf8_lossy(line.trim_ascii_end()).into_owned())
                .ok();
            line.clear();
        }
    })?;
    Ok(lines)
}
