//! Posts the ends of runs. No message quotes a URL, since that may be the secret.

use std::time::Duration;

use reqwest::Client;
use reqwest::header::CONTENT_TYPE;
use tokio::task::JoinHandle;

use crate::queue::{Chore, Delivery, WEBHOOK};
use crate::webhook::variable_in;
use crate::{Error, Queue, Result, runtime};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Posts go side by side, so that a receiver that hangs does not hold up the others.
const MAX_UNDER_WAY: usize = 64;

pub(super) struct Webhooks {
    client: Client,
    under_way: Vec<(Chore, JoinHandle<Result<()>>)>,
}

impl Webhooks {
    pub fn new() -> Result<Self> {
        let client = Client::builder()
            .timeout(TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .build();
        Ok(Self {
            client: client.map_err(Error::failed)?,
            under_way: Vec::new(),
        })
    }

    pub fn turn(&mut self, queue: &Queue) -> Result<()> {
        for (chore, posted) in self
            .under_way
            .extract_if(.., |(_, posted)| posted.is_finished())
        {
            match runtime()?.block_on(posted).map_err(Error::failed)? {
                Ok(()) => queue.chore_is_done(&chore)?,
                Err(error) => {
                    tracing::warn!("the webhook of run {} has failed: {error}", chore.run)
                }
            }
        }
        while self.under_way.len() < MAX_UNDER_WAY
            && let Some(chore) = queue.take_chore(WEBHOOK)?
        {
            let posted = runtime()?.spawn(post(self.client.clone(), chore.content()?));
            self.under_way.push((chore, posted));
        }
        Ok(())
    }
}

async fn post(client: Client, Delivery { url, body }: Delivery) -> Result<()> {
    let unset = |name| Error::Failed(format!("the environment variable `{name}` is not set"));
    let url = variable_in(&url).map_or(Ok(url.clone()), |name| {
        std::env::var(name).map_err(|_| unset(name))
    })?;
    let request = client
        .post(url)
        .header(CONTENT_TYPE, "application/json")
        .body(body.to_string());
    let answer = request.send().await;
    let status = answer
        .map_err(|error| match error {
            _ if error.is_timeout() => Error::failed("it does not answer"),
            _ if error.is_connect() => Error::failed("there is no connection"),
            _ => Error::failed(error.without_url()),
        })?
        .status();
    if status.is_success() {
        Ok(())
    } else {
        Err(Error::Failed(format!("it answers {status}")))
    }
}
