//! The images that every node has from its start, and what the sample server answers.

use std::net::SocketAddr;
use std::str::FromStr;

use anyhow::{Context, Result};

use super::Image;
use crate::tools::NodeTools;

/// A small server for pods. It serves the ports in its `args`, or else 5432, 7777 and 8080, each over TCP, UDP and
/// HTTP, and stops at once when told to. `src/bin/berth-sample.rs` lists its HTTP paths.
pub const SAMPLE_IMAGE: &str = "localhost/sample:1";
pub(super) const PAUSE_IMAGE: &str = "localhost/pause:1";

pub(super) fn images(tools: &NodeTools) -> Result<[Image; 2]> {
    let image = |name, entrypoint| Image::new(name, entrypoint).stopped_by_sigkill().program("sample", &tools.sample);
    Ok([image(PAUSE_IMAGE, &["sample", "pause"])?, image(SAMPLE_IMAGE, &["sample"])?])
}

/// What a sample pod says.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer {
    /// `NAMESPACE/NAME`.
    pub pod: String,
    /// Where the pod saw the message come from.
    pub peer: SocketAddr,
    /// The message that it answers.
    pub echo: String,
}

impl FromStr for Answer {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut words = text.trim().splitn(3, ' ');
        let pod = words.next().unwrap_or_default().to_owned();
        let peer = words.next().and_then(|peer| peer.parse().ok());
        let peer = peer.with_context(|| format!("{text:?} is not the answer of a sample pod"))?;
        Ok(Self { pod, peer, echo: words.next().unwrap_or_default().to_owned() })
    }
}
