//! Listing and watching one kind.
//!
//! This is not kube's watcher, because that one decodes a whole page or event into one type. Here
//! each object is read alone and straight into its projection, and its raw text stays at hand.

use std::sync::Arc;
use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt};
use kube::api::{ListParams, WatchParams};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::permissions::allow_locally;
use super::{ApiError, Body, CRDS, FailingWatches, Kube, Object, Resource};
use crate::support::Backoff;

const PAGE_SIZE: u32 = 500;
/// A retry may list everything again, so the first ten seconds have only five.
const FIRST_RETRY: Duration = Duration::from_millis(500);
const MAX_RETRY: Duration = Duration::from_secs(5);
/// The longest watch request that kube will make.
const MAX_DURATION: Duration = Duration::from_secs(290);
/// How long after the server should have ended a watch it counts as stalled.
const STALL_MARGIN: Duration = Duration::from_secs(5);
/// How long objects have to come back after their CRD was deleted and installed again.
const RETURN_GRACE: Duration = Duration::from_secs(600);

/// How often Berth looks whether a kind that it does without has become readable.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unavailable {
    NotInstalled,
    NotPermitted,
}

pub enum Update<T> {
    /// An optional kind cannot be listed, and never was.
    Unavailable(Unavailable),
    /// Every object, at one version.
    Listed(Vec<Object<T>>, u64),
    /// The objects that have come back so far, after their kind was gone. The others may follow.
    Returned(Vec<Object<T>>, u64),
    Put(Object<T>, Arc<RawValue>),
    Deleted(Object<T>),
}

#[derive(Clone)]
pub struct Watch {
    pub kube: Kube,
    pub resource: &'static Resource,
    /// The same kind in a version that a cluster may serve instead.
    pub other_version: Option<&'static Resource>,
    /// Empty for all.
    pub namespace: String,
    pub field_selector: &'static str,
    pub label_selector: &'static str,
    /// For a kind that Berth can do without: what it then cannot do.
    pub optional_for: Option<&'static str>,
    /// How long one watch request lasts, and so how long a dead connection can go unnoticed.
    pub duration: Duration,
    pub failing: FailingWatches,
}

/// How far a watch has come.
#[derive(Default)]
struct Progress {
    /// `None` while a list is due.
    version: Option<u64>,
    has_listed: bool,
    /// When the kind's CRD was last found missing.
    missed: Option<Instant>,
}

/// A page on its way.
type Fetching = AbortOnDropHandle<Result<Vec<u8>, ApiError>>;

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    #[serde(borrow, default)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    #[serde(rename = "continue")]
    next: String,
}

#[derive(Deserialize)]
struct Line {
    #[serde(rename = "type")]
    kind: String,
    object: Box<RawValue>,
}

/// What a line carries in place of an object.
#[derive(Default, Deserialize)]
#[serde(default)]
struct BookmarkOrError {
    metadata: Position,
    code: u16,
    message: String,
}

impl Watch {
    pub fn new(kube: &Kube, resource: &'static Resource) -> Self {
        Self {
            kube: kube.clone(),
            resource,
            other_version: None,
            namespace: String::new(),
            field_selector: "",
            label_selector: "",
            optional_for: None,
            duration: Duration::from_secs(60),
            failing: FailingWatches::default(),
        }
    }

    /// The same watch, of another kind.
    pub fn of(&self, resource: &'static Resource) -> Self {
        Self { resource, ..self.clone() }
    }

    /// The field selector and the label selector.
    fn selectors(&self) -> [Option<String>; 2] {
        [self.field_selector, self.label_selector].map(|selector| (!selector.is_empty()).then(|| selector.to_owned()))
    }

    /// Why the kind cannot be listed, if that is not a passing failure.
    pub async fn unavailable(&self) -> Result<Option<Unavailable>, ApiError> {
        if !self.resource.is_built_in() && !self.kube.serves(self.resource).await? {
            return Ok(Some(Unavailable::NotInstalled));
        }
        let permission = allow_locally(self.resource, &["list", "watch"]);
        let is_permitted = permission.is_granted(&self.kube, &self.namespace).await?;
        Ok((!is_permitted).then_some(Unavailable::NotPermitted))
    }

    /// Changes to the other version if only that one is served, and returns whether it did.
    async fn follow_served_version(&mut self) -> bool {
        let Some(other) = self.other_version else { return false };
        let is_gone = self.kube.serves(self.resource).await.is_ok_and(|is_served| !is_served);
        let changes = is_gone && self.kube.serves(other).await.unwrap_or(false);
        if changes {
            self.other_version = Some(std::mem::replace(&mut self.resource, other));
        }
        changes
    }

    async fn wait_until_available<T, Sent: Future<Output = ()>>(&mut self, send: &impl Fn(Update<T>) -> Sent) {
        let mut told = None;
        let mut backoff = Backoff::new(FIRST_RETRY, MAX_RETRY);
        loop {
            self.follow_served_version().await;
            match self.unavailable().await {
                Ok(None) => return,
                Ok(Some(why)) => {
                    if told.replace(why) != Some(why) {
                        if why == Unavailable::NotPermitted {
                            tracing::warn!("{}", self.lacks_permission());
                        }
                        send(Update::Unavailable(why)).await;
                    }
                    sleep(LOOK_AGAIN).await;
                }
                Err(error) => {
                    tracing::warn!(resource = self.resource.qualified(), %error, "a watch cannot start; retrying");
                    sleep(backoff.next_pause()).await;
                }
            }
        }
    }

    pub fn lacks_permission(&self) -> String {
        let kind = self.resource.qualified();
        let purpose = self.optional_for.unwrap_or("start");
        format!(
            "this account may not list and watch {kind}, so Berth cannot {purpose}; grant it the rules that `berth roles` prints"
        )
    }

    /// Every object, and the version of the list.
    pub async fn list<T: Body>(&self) -> Result<(Vec<Object<T>>, u64), ApiError> {
        let mut objects = Vec::new();
        let mut spare_buffer = Vec::new();
        let mut fetching = self.fetch_page(None, Vec::new())?;
        loop {
            let buffer = fetching.await.map_err(ApiError::other)??;
            let Page { metadata, items } = serde_json::from_slice(&buffer).map_err(ApiError::other)?;
            if metadata.next.is_empty() {
                self.parse_into(&mut objects, items)?;
                return Ok((objects, metadata.resource_version.parse().unwrap_or(0)));
            }
            // The API server works on the next page while this one is parsed.
            fetching = self.fetch_page(Some(metadata.next), spare_buffer)?;
            // Parsing holds this thread, so the request has to start first.
            tokio::task::yield_now().await;
            self.parse_into(&mut objects, items)?;
            spare_buffer = buffer;
        }
    }

    fn fetch_page(&self, continue_token: Option<String>, mut buffer: Vec<u8>) -> Result<Fetching, ApiError> {
        let [field_selector, label_selector] = self.selectors();
        let limit = Some(PAGE_SIZE);
        let params = ListParams { field_selector, label_selector, limit, continue_token, ..ListParams::default() };
        let request = self.resource.requests(&self.namespace).list(&params).map_err(ApiError::other)?;
        let kube = self.kube.clone();
        let fetch = async move { kube.read_into(request, &mut buffer).await.map(|()| buffer) };
        Ok(AbortOnDropHandle::new(tokio::spawn(fetch)))
    }

    fn parse_into<T: Body>(&self, objects: &mut Vec<Object<T>>, items: Option<Vec<&RawValue>>) -> Result<(), ApiError> {
        for raw in items.into_iter().flatten() {
            objects.push(Object::parse(self.resource, raw).map_err(ApiError::other)?);
        }
        Ok(())
    }

    /// Runs for ever, through every error.
    pub async fn run<T: Body, Sent: Future<Output = ()>>(mut self, send: impl Fn(Update<T>) -> Sent) {
        if self.optional_for.is_some() {
            self.wait_until_available(&send).await;
        }
        let mut progress = Progress::default();
        let mut backoff = Backoff::new(FIRST_RETRY, MAX_RETRY);
        loop {
            if progress.missed.take_if(|missed| missed.elapsed() > RETURN_GRACE).is_some() {
                progress.version = None;
            }
            let Err(error) = self.advance(&mut progress, &send).await else {
                backoff.reset();
                continue;
            };
            if error.is_not_found() && self.follow_served_version().await {
                progress.version = None;
                continue;
            } else if error.is_not_found() && progress.has_listed && !self.resource.is_built_in() {
                progress.missed = Some(Instant::now());
            }
            // Any answer but "try again" may mean that the version is of no more use.
            if !matches!(error.code, None | Some(429 | 503)) {
                progress.version = None;
            }
            // A kind whose CRD is gone has no objects to miss.
            if error.is_not_found() {
                self.failing.note_success(self.resource);
            } else if error.code != Some(410) {
                self.failing.note_failure(self.resource, &error);
            }
            if error.code != Some(410) {
                tracing::warn!(resource = self.resource.qualified(), %error, "a watch failed; retrying");
            }
            sleep(backoff.next_pause()).await;
        }
    }

    /// Lists if that is due, and then follows one watch request to its end.
    async fn advance<T: Body, Sent: Future<Output = ()>>(
        &self,
        progress: &mut Progress,
        send: &impl Fn(Update<T>) -> Sent,
    ) -> Result<(), ApiError> {
        let version = match &mut progress.version {
            Some(version) => version,
            unknown => {
                let (objects, version) = self.list().await?;
                let update = if progress.missed.is_some() { Update::Returned } else { Update::Listed };
                send(update(objects, version)).await;
                progress.has_listed = true;
                unknown.insert(version)
            }
        };
        self.follow(version, &mut progress.missed, send).await
    }

    async fn follow<T: Body, Sent: Future<Output = ()>>(
        &self,
        version: &mut u64,
        missed: &mut Option<Instant>,
        send: &impl Fn(Update<T>) -> Sent,
    ) -> Result<(), ApiError> {
        let duration = self.duration.min(MAX_DURATION);
        let [field_selector, label_selector] = self.selectors();
        let params =
            WatchParams { field_selector, label_selector, ..WatchParams::default() }.timeout(duration.as_secs() as u32);
        let request = self.resource.requests(&self.namespace).watch(&params, &version.to_string());
        let request = request.map_err(ApiError::other)?;
        let patience = duration + STALL_MARGIN;
        let stalled = |_| ApiError::new(408, format!("it was silent for {patience:?}"));
        let stream = timeout(patience, self.kube.stream(request)).await.map_err(stalled)??;
        self.failing.note_success(self.resource);
        let mut lines = std::pin::pin!(stream.lines());
        let mut has_news = false;
        let started = Instant::now();
        while let Some(line) = timeout(patience, lines.next()).await.map_err(stalled)? {
            let Line { kind, object: raw } =
                serde_json::from_str(&line.map_err(ApiError::other)?).map_err(ApiError::other)?;
            has_news = true;
            if matches!(kind.as_str(), "BOOKMARK" | "ERROR") {
                let BookmarkOrError { metadata, code, message } =
                    serde_json::from_str(raw.get()).map_err(ApiError::other)?;
                if kind == "ERROR" {
                    return Err(ApiError::new(code, message));
                }
                *version = metadata.resource_version.parse().unwrap_or(*version);
                continue;
            }
            let object = Object::parse(self.resource, &raw).map_err(ApiError::other)?;
            let reached = object.meta.version;
            if kind != "DELETED" {
                send(Update::Put(object, raw.into())).await;
            } else if object.meta.terminating || object.meta.owner.is_some() || self.is_still_defined().await? {
                send(Update::Deleted(object)).await;
            } else {
                *missed = Some(Instant::now());
            }
            *version = reached;
        }
        if has_news || started.elapsed() > MAX_RETRY.min(duration / 2) {
            Ok(())
        } else {
            Err(ApiError::other("the API server ended it at once"))
        }
    }

    /// Deleting a CRD deletes its objects, but nobody asked for their ports to go.
    async fn is_still_defined(&self) -> Result<bool, ApiError> {
        if self.resource.is_built_in() {
            return Ok(true);
        }
        let crd = CRDS.object("", &self.resource.qualified());
        match self.kube.get::<serde_json::Value>(&CRDS, &crd).await {
            Err(error) if error.code == Some(403) => Ok(true),
            found => Ok(found?.is_some_and(|crd| crd["metadata"]["deletionTimestamp"].is_null())),
        }
    }
}
