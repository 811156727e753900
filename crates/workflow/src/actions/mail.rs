//! `mail`.

use std::path::PathBuf;
use std::time::Duration;

use anabranch_core::{AtPath, Error, Result};
use anabranch_pipeline::{Connection, Diagnostic, FilePattern, Name, Node, Spanned};
use lettre::message::header::ContentType;
use lettre::message::{Attachment, Mailbox, Mailboxes, MessageBuilder, MultiPart, SinglePart};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Tls, TlsParameters};
use lettre::{Message, SmtpTransport, Transport};
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::{Action, Context, Effect, Options};
use crate::fault::Fault;
use crate::paths::LocalFiles;
use crate::scope::Scope;
use crate::time::unless_cancelled;

/// The project's connection that is used if a task names no server.
const CONNECTION: &str = "mail";
const SERVER_VARIABLE: &str = "ANABRANCH_SMTP_URL";
const DEFAULT_SERVER: &str = "smtp://localhost";
const DEFAULT_SENDER: &str = "anabranch@localhost";
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ATTACHED_BYTES: u64 = 50 << 20;

/// Sends a mail.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Mail {
    /// An smtp:// or smtps:// URL, or a connection. Default: the connection `mail`, or ANABRANCH_SMTP_URL, or
    /// this machine's port 25.
    server: Option<Connection<Name>>,
    /// Default: the `from` in the server's URL, or anabranch@localhost.
    from: Option<Name>,
    /// Each entry may hold several addresses, with commas between them.
    to: Vec<Name>,
    #[serde(default)]
    cc: Vec<Name>,
    #[serde(default)]
    bcc: Vec<Name>,
    subject: String,
    /// Plain text. Default: what is known of the failure before this task, if there was one.
    body: Option<String>,
    /// Paths or globs.
    #[serde(default)]
    attachments: Vec<Spanned<FilePattern>>,
}

struct Letter {
    server: Server,
    head: MessageBuilder,
    body: String,
    attachments: Vec<LocalFiles>,
}

struct Server {
    host: String,
    port: u16,
    security: Security,
    credentials: Option<Credentials>,
    sender: Option<String>,
}

#[derive(Clone, Copy)]
enum Security {
    None,
    IfOffered,
    StartTls,
    Tls,
}

impl Options for Mail {
    const NAME: &str = "mail";

    fn into_action(self, scope: &Scope<'_>, node: &Node) -> Result<Action, Fault> {
        Action::effect(self.letter(scope), scope, node)
    }
}

impl Mail {
    fn letter(self, scope: &Scope<'_>) -> Result<Letter, Diagnostic> {
        let params = &scope.params;
        let server = match &self.server {
            Some(url) => Server::parse(url).map_err(|error| error.at(url.span))?,
            None => {
                let of_environment = || params.filled(&format!("${{env.{SERVER_VARIABLE}}}")).ok();
                let url = params
                    .connection(CONNECTION)
                    .transpose()?
                    .or_else(of_environment);
                Server::parse(url.as_deref().unwrap_or(DEFAULT_SERVER))?
            }
        };
        let sender = self
            .from
            .as_deref()
            .or(server.sender.as_ref())
            .map_or(DEFAULT_SENDER, |it| it);
        let sender = sender.parse().map_err(|_| no_address(sender))?;
        let subject = self.subject.replace(char::is_control, " ");
        let mut head = Message::builder().from(sender).subject(subject);
        let to = addresses(&self.to)?;
        if to.is_empty() {
            return Err(Diagnostic::new("`to` holds no address"));
        }
        head = to.into_iter().fold(head, MessageBuilder::to);
        head = addresses(&self.cc)?
            .into_iter()
            .fold(head, MessageBuilder::cc);
        head = addresses(&self.bcc)?
            .into_iter()
            .fold(head, MessageBuilder::bcc);
        let of_failure = || {
            let workflow = scope.workflow;
            let error = params.text_of(crate::scope::ERROR).unwrap_or_default();
            format!(
                "Workflow {}, run {}\n\n{error}\n",
                workflow.name, workflow.run.id
            )
        };
        let attachments = self
            .attachments
            .iter()
            .map(|it| LocalFiles::new(it, &scope.workflow.folder));
        Ok(Letter {
            server,
            head,
            body: self.body.unwrap_or_else(of_failure),
            attachments: attachments.collect::<Result<_, _>>()?,
        })
    }
}

fn no_address(text: &str) -> Diagnostic {
    Diagnostic::new(format!("`{}` is no mail address", text.escape_debug()))
}

fn addresses(entries: &[Name]) -> Result<Vec<Mailbox>, Diagnostic> {
    let mut all = Vec::new();
    for entry in entries {
        let parsed = entry
            .parse::<Mailboxes>()
            .ok()
            .filter(|_| !entry.contains(char::is_control));
        all.extend(parsed.ok_or_else(|| no_address(entry).at(entry.span))?);
    }
    Ok(all)
}

impl Server {
    fn parse(text: &str) -> Result<Self, Diagnostic> {
        let unfit = || {
            Diagnostic::new("this is no URL of a mail server")
                .help("write smtp://USER:PASSWORD@HOST:PORT, or smtps://")
        };
        let url = Url::parse(text).map_err(|_| unfit())?;
        let host = url
            .host_str()
            .ok_or_else(unfit)?
            .trim_matches(['[', ']'])
            .to_owned();
        let is_local = host == "localhost"
            || host
                .parse::<std::net::IpAddr>()
                .is_ok_and(|it| it.is_loopback());
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let credentials = url
            .password()
            .map(|password| Credentials::new(decoded(url.username()), decoded(password)));
        let (mut security, port) = match url.scheme() {
            "smtps" => (Security::Tls, 465),
            "smtp" if is_local => (Security::None, 25),
            "smtp" if credentials.is_some() => (Security::StartTls, 587),
            "smtp" => (Security::IfOffered, 25),
            _ => return Err(unfit()),
        };
        let mut sender = None;
        for (option, value) in url.query_pairs() {
            match (&*option, &*value, url.scheme()) {
                ("from", _, _) => sender = Some(value.into_owned()),
                ("tls", "required", "smtp") => security = Security::StartTls,
                ("tls", "none", "smtp") => security = Security::None,
                _ => {
                    let unknown =
                        Diagnostic::new(format!("a mail server's URL cannot have this `{option}`"));
                    return Err(unknown.help(
                        "it takes from=ADDRESS, and after smtp:// tls=required or tls=none",
                    ));
                }
            }
        }
        Ok(Self {
            host,
            port: url.port().unwrap_or(port),
            security,
            credentials,
            sender,
        })
    }

    fn transport(&self) -> Result<SmtpTransport, lettre::transport::smtp::Error> {
        let parameters = || TlsParameters::new(self.host.clone());
        let tls = match self.security {
            Security::None => Tls::None,
            Security::IfOffered => Tls::Opportunistic(parameters()?),
            Security::StartTls => Tls::Required(parameters()?),
            Security::Tls => Tls::Wrapper(parameters()?),
        };
        let builder = SmtpTransport::builder_dangerous(&self.host).port(self.port);
        let builder = builder.tls(tls).timeout(Some(TIMEOUT));
        Ok(self
            .credentials
            .clone()
            .into_iter()
            .fold(builder, |it, login| it.credentials(login))
            .build())
    }
}

impl Effect for Letter {
    fn perform(&self, context: &Context<'_>) -> Result<()> {
        // A mail that is sent twice has one id, by which many servers drop the second.
        let head = self
            .head
            .clone()
            .message_id(Some(format!("<{}@anabranch>", context.fingerprint())));
        let text = SinglePart::plain(self.body.clone());
        let files = self.attached_files()?;
        let message = if files.is_empty() {
            head.singlepart(text)
        } else {
            let mut parts = MultiPart::mixed().singlepart(text);
            let bytes_type = ContentType::parse("application/octet-stream");
            let bytes_type = bytes_type.map_err(|error| Error::Bug(error.to_string()))?;
            for path in files {
                let name = path
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into_owned();
                let content = std::fs::read(&path).at_path(&path)?;
                parts = parts.singlepart(Attachment::new(name).body(content, bytes_type.clone()));
            }
            head.multipart(parts)
        };
        let message = message.map_err(|error| Error::user(error.to_string()))?;
        let Server { host, port, .. } = &self.server;
        let refused = |error| {
            Error::user(format!(
                "the mail was not sent through {host}:{port}: {error}"
            ))
        };
        let transport = self.server.transport().map_err(refused)?;
        let sending = async { tokio::task::spawn_blocking(move || transport.send(&message)).await };
        unless_cancelled(context.token, sending)??
            .map(drop)
            .map_err(refused)
    }

    fn lands_once(&self) -> bool {
        false
    }
}

impl Letter {
    fn attached_files(&self) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for files in &self.attachments {
            paths.extend(if files.is_glob() {
                files.existing()?
            } else {
                vec![files.path.clone()]
            });
        }
        let sizes = paths
            .iter()
            .map(|path| Ok(path.metadata().at_path(path)?.len()));
        if sizes.sum::<Result<u64>>()? > MAX_ATTACHED_BYTES {
            return Err(Error::user(format!(
                "a mail may have {} MiB of attachments at most",
                MAX_ATTACHED_BYTES >> 20
            )));
        }
        Ok(paths)
    }
}
