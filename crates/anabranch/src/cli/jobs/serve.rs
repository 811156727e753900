//! `anabranch serve`, and the token that its callers need.

use std::path::Path;

use anabranch_jobs::{Queue, Server, Store, Upkeep};

use super::{ServeArgs, engine, refusal};
use crate::cli::{console, process};
use crate::{Error, Registry, private};

/// Takes the place of the state's token. Other users can see a flag, so the token has none.
const TOKEN: &str = "ANABRANCH_TOKEN";
const STANDARD_OUTPUT: &str = "/proc/self/fd/1";

pub(crate) fn serve(arguments: ServeArgs, registry: Registry) -> Result<(), Error> {
    let server = bind(&arguments)?;
    let drain = process::stop_token()?;
    let store = arguments.worker.state.store()?;
    // Whoever has set a token knows it, and may not expect it in a log.
    let link_token = given_token()
        .is_none()
        .then(|| store.token())
        .transpose()
        .map_err(refusal)?;
    let queue = Queue::new(store.clone());
    let _upkeep = Upkeep::start(&queue).map_err(refusal)?;
    let worker = (!arguments.no_worker)
        .then(|| arguments.worker.join(&queue))
        .transpose()?;
    announce(&server, link_token)?;

    // The server goes on while the worker drains.
    let stop = if worker.is_some() {
        Default::default()
    } else {
        drain.clone()
    };
    std::thread::scope(|scope| {
        let working = worker.map(|worker| {
            scope.spawn(|| {
                let _stops = stop.clone().drop_guard();
                worker.run(&drain)
            })
        });
        let served = server.run(store, Box::new(engine::Local(registry)), stop.clone());
        drain.cancel();
        let worked = working.map_or(Ok(Ok(())), |working| working.join());
        served
            .and(worked.map_err(|_| Error::failed("the worker has panicked"))?)
            .map_err(refusal)
    })
}

/// `anabranch job token`: prints the token that `serve` would take in this environment.
pub(super) fn print_token(store: &Store, renew: bool) -> Result<(), Error> {
    let token = match given_token() {
        Some(_) if renew => {
            return Err(Error::invalid(format!(
                "the token is set by {TOKEN}; change it there"
            )));
        }
        Some(given) => given,
        None if renew => store.renew_token().map_err(refusal)?,
        None => store.token().map_err(refusal)?,
    };
    console::data(|out| writeln!(out, "{token}"))
}

fn given_token() -> Option<String> {
    std::env::var_os(TOKEN).map(|token| token.to_string_lossy().into_owned())
}

fn bind(arguments: &ServeArgs) -> Result<Server, Error> {
    let server = Server::bind(&arguments.listen, given_token()).map_err(refusal)?;
    let (Some(certificates), Some(key)) = (&arguments.tls_cert, &arguments.tls_key) else {
        return Ok(server);
    };
    let certificates = std::fs::read(certificates).map_err(|error| {
        Error::failed(format!(
            "the certificate {} cannot be read: {error}",
            certificates.display()
        ))
    })?;
    server
        .with_tls(&certificates, &private::read_secret(key)?)
        .map_err(refusal)
}

/// Prints the server's address, and a link that signs in if there is a `link_token`.
fn announce(server: &Server, link_token: Option<String>) -> Result<(), Error> {
    if server.is_exposed().map_err(refusal)? {
        console::note(
            "warning: the token crosses the network unencrypted; --tls-cert and --tls-key serve HTTPS\n",
        );
    }
    let url = server.url().map_err(refusal)?;
    let sign_in = match link_token {
        // A browser sends no fragment, so the token reaches no proxy's log.
        Some(token) if keep_output_private() => format!("to sign in, open {url}/#token={token}"),
        Some(_) => "to sign in, enter the token that `anabranch job token` prints".to_owned(),
        None => format!("to sign in, enter the value of {TOKEN}"),
    };
    console::data(|out| writeln!(out, "the web UI is at {url}\n{sign_in}"))
}

/// If standard output is a file, closes it to other users. Returns false if they can still read it.
fn keep_output_private() -> bool {
    let output = Path::new(STANDARD_OUTPUT);
    if !output.is_file() {
        return true;
    }
    let restricted = private::restrict(output);
    if let Ok(true) = restricted {
        console::note(
            "the file of standard output will hold the token, so only its owner can read it now\n",
        );
    }
    restricted.is_ok()
}
