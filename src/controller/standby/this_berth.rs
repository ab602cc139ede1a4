//! What a leader and a standby both know about themselves.

use std::sync::Arc;

use super::peer_status::PeerStatus;
use super::token::Token;

pub struct ThisBerth {
    pub name: String,
    pub cluster: String,
    pub token: Token,
    pub status: Arc<PeerStatus>,
}
