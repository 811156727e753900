//! Posts the ends of runs. No message quotes a URL, since that may be the secret.

use std::time::Duration;

use reqwest::Client;
use reqwest::header::CONTENT_TYPE;

use crate::job::variable_in;
use crate::queue::{Delivery, WEBHOOK};
use crate::{Error, Queue, Result, log, runtime};

const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn client() -> Result<Client> {
    Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none()).build().map_err(Error::failed)
}

pub(super) fn deliver(queue: &Queue, client: &Client) -> Result<()> {
    while let Some(chore) = queue.take_chore(WEBHOOK)? {
        match post(client, chore.content()?) {
            Ok(()) => queue.chore_is_done(&chore)?,
            Err(error) => log(format_args!("the webhook of run {} has failed: {error}", chore.run)),
        }
    }
    Ok(())
}

fn post(client: &Client, Delivery { url, body }: Delivery) -> Result<()> {
    let unset = |name| Error::Failed(format!("the environment variable `{name}` is not set"));
    let url = variable_in(&url).map_or(Ok(url.clone()), |name| std::env::var(name).map_err(|_| unset(name)))?;
    let request = client.post(url).header(CONTENT_TYPE, "application/json").body(body.to_string());
    let answer = runtime()?.block_on(async { request.send().await });
    let status = answer
        .map_err(|error| match error {
            _ if error.is_timeout() => Error::failed("it does not answer"),
            _ if error.is_connect() => Error::failed("there is no connection"),
            _ => Error::failed(error.without_url()),
        })?
        .status();
    if status.is_success() { Ok(()) } else { Err(Error::Failed(format!("it answers {status}"))) }
}
