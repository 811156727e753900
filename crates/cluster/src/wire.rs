//! Our own calls to the scheduler, beside Ballista's on the same port.
//!
//! There is one gRPC method. It takes a [`Request`] as JSON, and answers with a stream of JSON for
//! as long as the matter lasts. Both ends ping, so a call ends soon after the other side has
//! stopped answering.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anabranch_driver::distributed::Event;
use anabranch_engine::plan::TaskId;
use anabranch_pipeline::Diagnostic;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::server::{NamedService, ServerStreamingService};
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Code, Status};
use tonic_prost::ProstCodec;

use crate::Key;

/// Only processes of one version work together.
pub(crate) const VERSION: &str = concat!("anabranch ", env!("CARGO_PKG_VERSION"));

const PING_INTERVAL: Duration = Duration::from_secs(1);
/// A peer that leaves a ping unanswered for so long is given up on.
const PING_TIMEOUT: Duration = Duration::from_secs(6);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// An order lists every file of its sources, and this is room for a million.
pub(crate) const MAX_MESSAGE_BYTES: usize = 256 << 20;

const SERVICE: &str = "anabranch.Cluster";
const METHOD: &str = "/anabranch.Cluster/Call";

/// This much is the same in every version.
#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: String,
    request: T,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Gives a `ClusterStatus`.
    Status,
    /// Makes an executor a member. Gives `()` when it is and whenever it should poll for tasks, and
    /// ends when it no longer is a member.
    Attend(Member),
    /// The member of this id is alive, and has so many bytes in memory.
    Heartbeat(String, u64),
    /// The member of this id takes no new run, and ceases to be one after its last.
    Drain(String),
    /// Gives the attempt's `Event`s. The attempt lasts as long as the call.
    Run(Arc<Submission>),
    /// Gives the `Submission` of this key, and ends with its attempt.
    Follow(String),
    /// Passes an event on to the client of the attempt of this key.
    Tell(String, Event),
}

/// An executor, for as long as it stays in touch. When it joins again, it has a new id.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Member {
    pub id: String,
    pub name: String,
    /// Where it serves blocks.
    pub address: SocketAddr,
    pub pid: u32,
    pub threads: usize,
    pub slots: usize,
    pub memory: usize,
}

/// One attempt of a run.
#[derive(Serialize, Deserialize)]
pub(crate) struct Submission {
    pub key: String,
    pub pipeline: String,
    pub run_id: String,
    /// The executor of each of the plan's workers.
    pub workers: Vec<Peer>,
    /// In order of stage.
    pub tasks: Vec<TaskId>,
    /// The engine's `Order`, which the scheduler only passes on.
    pub order: Box<RawValue>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Peer {
    pub id: String,
    pub address: SocketAddr,
}

pub(crate) type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// A connection to a scheduler.
#[derive(Clone)]
pub(crate) struct SchedulerClient {
    pub channel: Channel,
}

/// Why a call was not answered.
pub(crate) enum Refusal {
    /// Trying again cannot help.
    Final(Diagnostic),
    Passing(String),
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::FailedPrecondition | Code::OutOfRange => {
                Self::Final(Diagnostic::new(status.message()))
            }
            Code::Unimplemented => Self::Final(Diagnostic::new(
                "what listens there is not an Anabranch scheduler",
            )),
            Code::AlreadyExists | Code::Aborted => Self::Passing(status.message().to_owned()),
            _ => Self::Passing(root_cause(&status)),
        }
    }
}

impl Refusal {
    pub fn explain(self, scheduler: &str) -> Diagnostic {
        match self {
            Self::Final(cause) => Diagnostic {
                message: format!("{scheduler}: {}", cause.message),
                ..cause
            },
            Self::Passing(cause) => Diagnostic::new(format!(
                "no scheduler answers at {scheduler}: {cause}"
            ))
            .help("start one with `anabranch cluster scheduler` or `anabranch cluster local`"),
        }
    }
}

pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}

/// Makes connections give up on a peer that does not answer.
pub(crate) fn watchful(endpoint: Endpoint) -> Endpoint {
    let pinging = endpoint
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT);
    // hyper takes a connection for idle when one call is all that holds it.
    pinging
        .keep_alive_while_idle(true)
        .connect_timeout(CONNECT_TIMEOUT)
}

/// A server that answers only those who have `key`, and gives up on a peer that does not answer.
pub(crate) fn server(key: &Key) -> Server {
    key.server()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
}

fn endpoint(scheme: &str, scheduler: &str) -> Result<Endpoint, Refusal> {
    let endpoint = Endpoint::from_shared(format!("{scheme}://{scheduler}")).ok();
    let is_bare =
        |endpoint: &Endpoint| endpoint.uri().port().is_some() && !scheduler.contains(['/', '@']);
    let invalid =
        || Refusal::Final(Diagnostic::new("this is not an address").help("write it as HOST:PORT"));
    endpoint.filter(is_bare).map(watchful).ok_or_else(invalid)
}

/// Fails unless something listens at `HOST:PORT`. It makes no call, and so needs no key.
pub async fn probe(scheduler: &str) -> Result<(), Diagnostic> {
    let endpoint = endpoint("http", scheduler).map_err(|refusal| refusal.explain(scheduler))?;
    endpoint
        .connect()
        .await
        .map(drop)
        .map_err(|error| Refusal::Passing(root_cause(&error)).explain(scheduler))
}

impl SchedulerClient {
    pub async fn open(scheduler: &str, key: &Key) -> Result<Self, Refusal> {
        let refusal = |error: tonic::transport::Error| match key.explain(&error) {
            Some(cause) => Refusal::Final(cause),
            None => Refusal::Passing(root_cause(&error)),
        };
        let endpoint = key.secure(endpoint("https", scheduler)?).map_err(refusal)?;
        Ok(Self {
            channel: endpoint.connect().await.map_err(refusal)?,
        })
    }

    pub async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<Replies<T>, Status> {
        let mut grpc = tonic::client::Grpc::new(self.channel.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let request = tonic::Request::new(encode(&Envelope {
            version: VERSION.to_owned(),
            request,
        })?);
        grpc.ready()
            .await
            .map_err(|error| Status::from_error(error.into()))?;
        let method = http::uri::PathAndQuery::from_static(METHOD);
        let codec = ProstCodec::<String, String>::default();
        let replies = grpc
            .server_streaming(request, method, codec)
            .await?
            .into_inner();
        Ok(replies.map(|reply| decode(&reply?)).boxed())
    }

    /// Makes a call, and waits for its first reply. The rest of the call comes with that.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        request: Request,
    ) -> Result<(T, Replies<T>), Status> {
        let mut replies = self.call(request).await?;
        Ok((
            replies
                .try_next()
                .await?
                .ok_or_else(|| Status::aborted("the call ended with no reply"))?,
            replies,
        ))
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Result<String, Status> {
    serde_json::to_string(value).map_err(|error| Status::internal(error.to_string()))
}

fn decode<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Status> {
    // The text may hold secrets, which the parser's message could quote.
    serde_json::from_str(text)
        .map_err(|_| Status::failed_precondition("a message is from another build of Anabranch"))
}

/// Answers requests, with replies from [`encode`].
pub(crate) trait Handler: Clone + Send + 'static {
    fn answer(
        self,
        request: Request,
    ) -> impl Future<Output = Result<Replies<String>, Status>> + Send;
}

/// The gRPC service of a handler.
#[derive(Clone)]
pub(crate) struct HandlerService<D>(pub D);

impl<D> NamedService for HandlerService<D> {
    const NAME: &str = SERVICE;
}

impl<D: Handler> Service<http::Request<Body>> for HandlerService<D> {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let grpc = tonic::server::Grpc::new(ProstCodec::<String, String>::default());
        let mut grpc = grpc.max_decoding_message_size(MAX_MESSAGE_BYTES);
        let method = Method(self.0.clone());
        async move { Ok(grpc.server_streaming(method, request).await) }.boxed()
    }
}

struct Method<D>(D);

impl<D: Handler> ServerStreamingService<String> for Method<D> {
    type Response = String;
    type ResponseStream = Replies<String>;
    type Future = BoxFuture<'static, Result<tonic::Response<Replies<String>>, Status>>;

    fn call(&mut self, request: tonic::Request<String>) -> Self::Future {
        let handler = self.0.clone();
        let answered = async move {
            let Envelope::<&RawValue> { version, request } = decode(request.get_ref())?;
            if version != VERSION {
                let cause = format!(
                    "the scheduler is {VERSION}, and this is {version}; a cluster runs one version"
                );
                return Err(Status::failed_precondition(cause));
            }
            handler
                .answer(decode(request.get())?)
                .await
                .map(tonic::Response::new)
        };
        answered.boxed()
    }
}
