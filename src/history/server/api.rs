//! The routes under `/api/v1`. Questions run on threads of their own, a few at a time.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use berth_actors::model::Seq;
use berth_store::Log;
use http::{StatusCode, Uri, header};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::teams::{self, TeamOfCaller};
use crate::history::Peers;
use crate::history::query::{Live, Question, Reader, Unanswerable};
use crate::history::query::{diff, drain, history, moment, replay, search, state, timeline, who, why};
use crate::support::host;

const MAX_SHORT_QUESTIONS: usize = 2;
/// Verifications, backups and `doctor`, which have a queue of their own so that they starve nothing else.
const MAX_LONG_QUESTIONS: usize = 1;
const QUEUE_DEADLINE: Duration = Duration::from_secs(60);
/// Shorter than the idle limit of common proxies.
const WAIT_DEADLINE: Duration = Duration::from_secs(25);
/// A backup holds off snapshots and pruning, and an answer other questions. So a client that stops reading is dropped.
const SEND_DEADLINE: Duration = Duration::from_secs(30);
const CHUNK_BYTES: usize = 64 << 10;
/// A longer answer is sent while it is written.
const MAX_WHOLE_ANSWER_BYTES: usize = 512 << 10;

struct Api {
    log: Log,
    live: Arc<Live>,
    short: Arc<Semaphore>,
    long: Arc<Semaphore>,
}

pub fn routes(log: Log, live: Arc<Live>) -> Router {
    fn question<Q: Question>() -> Router<Arc<Api>> {
        Router::new().route(&format!("/api/v1/{}", Q::NAME), get(answer::<Q>))
    }
    let [short, long] = [MAX_SHORT_QUESTIONS, MAX_LONG_QUESTIONS].map(|permits| Arc::new(Semaphore::new(permits)));
    Router::new()
        .merge(question::<history::History>())
        .merge(question::<history::Span>())
        .merge(question::<who::Who>())
        .merge(question::<why::Why>())
        .merge(question::<state::State>())
        .merge(question::<diff::Diff>())
        .merge(question::<replay::Replay>())
        .merge(question::<replay::Redecide>())
        .merge(question::<replay::Integrity>())
        .merge(question::<timeline::Timeline>())
        .merge(question::<search::Search>())
        .merge(question::<moment::Interpret>())
        .merge(question::<drain::Drain>())
        .route("/api/v1/doctor", get(doctor))
        .route("/api/v1/head", get(head))
        .route("/api/v1/log/backup", get(backup))
        .method_not_allowed_fallback(async || failure(StatusCode::METHOD_NOT_ALLOWED, "every route is a GET"))
        .fallback(async |uri: Uri| failure(StatusCode::NOT_FOUND, format!("there is no route {}", uri.path())))
        .with_state(Arc::new(Api { log, live, short, long }))
}

pub fn failure(status: StatusCode, message: impl ToString) -> Response {
    (status, Json(json!({"error": message.to_string()}))).into_response()
}

/// Starts `work` when a permit is free. The runtime's own blocking threads would delay its shutdown.
async fn start(queue: &Arc<Semaphore>, work: impl FnOnce() + Send + 'static) -> Result<(), &'static str> {
    const BUSY: &str = "the controller is busy with other questions; try again";
    let permit = timeout(QUEUE_DEADLINE, queue.clone().acquire_owned()).await.map_err(|_| BUSY)?;
    let run = move || {
        let _permit = permit;
        work();
    };
    host().start_thread("history", Box::new(run)).map_err(|_| BUSY)
}

async fn answer<Q: Question>(
    State(api): State<Arc<Api>>,
    team: TeamOfCaller,
    question: Result<Query<Q>, QueryRejection>,
) -> Response {
    let team = team.map(|Extension(team)| team);
    if let Some(team) = team.as_ref().filter(|_| !Q::IS_FOR_TEAMS) {
        return teams::refusal(team);
    }
    let question = match question {
        Ok(Query(question)) => question,
        Err(rejection) => return failure(StatusCode::BAD_REQUEST, rejection.body_text()),
    };
    let (reply, answer) = oneshot::channel();
    let abandoned = CancellationToken::new();
    let _while_wanted = abandoned.clone().drop_guard();
    let log = api.log.clone();
    let live = api.live.clone();
    let runtime = Handle::current();
    let work = move || {
        let reader = || {
            let mut reader = Reader::running(log.archive(), live.clone(), team.clone(), Q::IS_LONG);
            reader.abandoned = abandoned.clone();
            reader
        };
        // It keeps its turn until the answer is sent, since that points into its states.
        let mut asked = reader();
        let mut answer = question.answer(&asked);
        // Pruning waits for no question, and may have removed or rewritten a file under this one.
        if answer.as_ref().is_err_and(|error| !error.is::<Unanswerable>()) && !Q::IS_LONG {
            asked = reader();
            answer = question.answer(&asked);
        }
        let response = match (answer, &team) {
            (Ok(answer), None) => return send(answer, reply, runtime),
            (Ok(answer), Some(team)) => {
                let mut answer = json!(answer);
                teams::hide_strangers(&mut answer, team);
                Json(answer).into_response()
            }
            (Err(error), _) if error.is::<Unanswerable>() => failure(StatusCode::NOT_FOUND, error),
            (Err(error), _) => failure(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}")),
        };
        let _ = reply.send(response);
    };
    match start(if Q::IS_LONG { &api.long } else { &api.short }, work).await {
        Ok(()) => answer.await.unwrap_or_else(|_| failure(StatusCode::INTERNAL_SERVER_ERROR, "the question crashed")),
        Err(busy) => failure(StatusCode::SERVICE_UNAVAILABLE, busy),
    }
}

/// It blocks until a long answer has been read.
fn send(answer: impl Serialize, reply: oneshot::Sender<Response>, runtime: Handle) {
    let json = |body: Body| ([(header::CONTENT_TYPE, "application/json")], body).into_response();
    let mut whole = io::Cursor::new(vec![0; MAX_WHOLE_ANSWER_BYTES].into_boxed_slice());
    if serde_json::to_writer(&mut whole, &answer).is_ok() {
        let _ = reply.send(json(whole.get_ref()[..whole.position() as usize].to_vec().into()));
        return;
    }
    let (mut pipe, body) = Pipe::new(runtime);
    let _ = reply.send(json(body));
    if let Err(error) = serde_json::to_writer(BufWriter::with_capacity(CHUNK_BYTES, &mut pipe), &answer) {
        let _ = pipe.send(Err(error.into()));
    }
}

#[derive(Deserialize)]
struct Known {
    known: Option<Seq>,
    /// In seconds. A caller that wants to notice a dead connection soon asks for a short one.
    wait: Option<u64>,
}

#[derive(Serialize)]
struct Head {
    head: Seq,
    #[serde(skip_serializing_if = "Option::is_none")]
    peers: Option<Peers>,
    /// Why the end of the log may not be how things are now.
    #[serde(skip_serializing_if = "Option::is_none")]
    doubt: Option<String>,
}

/// Answers when the head is no longer the one that the caller knows, or after a while.
async fn head(State(api): State<Arc<Api>>, query: Result<Query<Known>, QueryRejection>) -> Response {
    let Known { known, wait } = match query {
        Ok(Query(known)) => known,
        Err(rejection) => return failure(StatusCode::BAD_REQUEST, rejection.body_text()),
    };
    let wait = wait.map_or(WAIT_DEADLINE, Duration::from_secs).min(WAIT_DEADLINE);
    let mut status = api.log.status();
    let _ = timeout(wait, status.wait_for(|status| Some(status.head.seq) != known)).await;
    let head = status.borrow().head.seq;
    Json(Head { head, peers: api.live.peers(), doubt: api.live.doubt() }).into_response()
}

async fn doctor(State(api): State<Arc<Api>>, team: TeamOfCaller) -> Response {
    if let Some(Extension(team)) = team {
        return teams::refusal(&team);
    }
    let (reply, answer) = oneshot::channel();
    let live = api.live.clone();
    if let Err(busy) = start(&api.long, move || drop(reply.send(live.examine()))).await {
        return failure(StatusCode::SERVICE_UNAVAILABLE, busy);
    }
    match answer.await.unwrap_or_else(|crash| Err(io::Error::other(crash))) {
        Ok(examination) => Json(examination).into_response(),
        Err(error) => failure(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot run the checks: {error}")),
    }
}

async fn backup(State(api): State<Arc<Api>>, team: TeamOfCaller) -> Response {
    if let Some(Extension(team)) = team {
        return teams::refusal(&team);
    }
    let (mut pipe, body) = Pipe::new(Handle::current());
    let log = api.log.clone();
    let work = move || {
        if let Err(error) = log.backup(BufWriter::with_capacity(CHUNK_BYTES, &mut pipe)) {
            tracing::warn!(%error, "a backup failed");
            let _ = pipe.send(Err(io::Error::other(error)));
        }
    };
    if let Err(busy) = start(&api.long, work).await {
        return failure(StatusCode::SERVICE_UNAVAILABLE, busy);
    }
    ([(header::CONTENT_TYPE, "application/x-tar")], body).into_response()
}

/// Carries bytes from a thread into a response.
struct Pipe {
    chunks: mpsc::Sender<io::Result<Vec<u8>>>,
    runtime: Handle,
    /// Then nothing waits for the client again.
    has_stalled: bool,
}

impl Pipe {
    fn new(runtime: Handle) -> (Self, Body) {
        let (chunks, mut body) = mpsc::channel(4);
        (
            Self { chunks, runtime, has_stalled: false },
            Body::from_stream(futures::stream::poll_fn(move |context| body.poll_recv(context))),
        )
    }

    fn send(&mut self, chunk: io::Result<Vec<u8>>) -> io::Result<()> {
        let patience = if self.has_stalled { Duration::ZERO } else { SEND_DEADLINE };
        let sent = self.runtime.block_on(self.chunks.send_timeout(chunk, patience));
        self.has_stalled |= sent.is_err();
        sent.map_err(|_| io::Error::other("the client stopped reading"))
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.send(Ok(chunk.to_vec())).map(|()| chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
