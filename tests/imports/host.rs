//! The controller reaches the clock, the network and threads only in ways that the rig can simulate.

/// Each with what to use instead.
const DIRECT_WAYS: [(&str, &str); 10] = [
    ("std::time::Instant", "tokio's Instant"),
    ("std::time::{Duration, Instant", "tokio's Instant"),
    ("SystemTime::now", "support::now"),
    ("Timestamp::now", "support::date"),
    ("spawn_blocking", "support::blocking"),
    ("tokio::fs", "support::blocking"),
    ("thread::Builder", "Host::start_thread"),
    ("TcpListener::bind", "support::bind"),
    ("TcpStream::connect", "Host::connect"),
    (".send().await", "Host::send"),
];

/// The real host, and the code that never runs on the rig.
const EXEMPT: [&str; 9] = [
    "src/support/host/",
    "src/cli/",
    "src/edge/",
    "src/history/cli/",
    "src/history/audit.rs",
    "src/hooks/server/",
    "src/drivers/tencent/server/",
    "src/doors/lbcf/doctor.rs",
    "src/doors/enforce_shared_lb/migration.rs",
];

pub fn offences(files: &[(String, String)]) -> Vec<String> {
    let mut offences = Vec::new();
    for (path, text) in files.iter().filter(|(path, _)| !EXEMPT.iter().any(|exempt| path.starts_with(exempt))) {
        let product = text.split("#[cfg(test)]\nmod tests").next().unwrap_or_default();
        for (way, instead) in DIRECT_WAYS.iter().filter(|(way, _)| product.contains(way)) {
            offences.push(format!("{path} has {way}; use {instead}"));
        }
    }
    offences
}

#[test]
fn a_direct_way_is_named_unless_it_is_exempt() {
    let file = |path: &str| (path.to_owned(), "let date = jiff::Timestamp::now();".to_owned());
    let found = offences(&[file("src/doors/new.rs"), file("src/cli/new.rs")]);
    assert_eq!(found, ["src/doors/new.rs has Timestamp::now; use support::date"]);
}
