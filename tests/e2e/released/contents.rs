//! The fixtures hold what makes them worth testing. These tests read only what the releases wrote.

use std::fs;
use std::path::PathBuf;

use super::fixture::*;
use crate::support::*;

/// Each is a kind of record, and words of its message.
const IN_EVERY_LOG: [(&str, &str); 16] = [
    ("recovery", "the log is stale"),
    ("pool-recovered", "pool edge"),
    ("balancer-recovered", "plain-1 was recovered from the cluster"),
    ("port-granted", "is held by service/default/lobby, so service/default/shop got"),
    ("port-granted", "shop.test/blog"),
    ("port-amended", "portclaim/default/orders"),
    ("claim-waiting", "is held by portclaim/default/orders"),
    ("tenure-ended", "service/default/late"),
    ("move-finished", "pod/default/second"),
    ("balancer-deleted", "games-1"),
    ("listener-adopted", "clbingress/default/adopter"),
    ("backend-registered", "node-1"),
    ("driver-setback", "quota exceeded"),
    ("driver-setback", "HTTP 500"),
    ("driver-setback", r#"the reply's status is "Maybe""#),
    ("driver-setback", "is still running"),
];

const NO_ADDRESS: &str = "no balancer of the pool has the address";
const NO_COMMON_NUMBER: &str = "no free port number in common";

const IN_THE_SECOND_LOG: [(&str, &str); 11] = [
    ("history-damaged", "has set aside"),
    ("capacity-seen", NO_ADDRESS),
    ("claim-waiting", NO_ADDRESS),
    ("capacity-seen", NO_COMMON_NUMBER),
    ("claim-waiting", NO_COMMON_NUMBER),
    ("claim-delayed", NO_COMMON_NUMBER),
    ("reservation-ended", NO_COMMON_NUMBER),
    ("claim-asked", "its pools have these numbers in common"),
    ("claim-asked", "it is about to move, and would keep its numbers"),
    ("port-granted", "pod/default/second got 7778/UDP on games-2"),
    ("driver-setback", "is out of service at the cloud"),
];

const PORT_KEYS: [&str; 4] = ["berth.dev/address", "berth.dev/pools", "berth.dev/stay", "berth.dev/number"];
/// `Balancer` objects hold no backends.
const BACKEND_KEYS: [&str; 3] = ["berth.dev/terminating", "berth.dev/successor", "berth.dev/route"];

fn assert_has_records(fixture: &Fixture, wanted: &[(&str, &str)]) -> Result<()> {
    let records = fixture.answer(&["history"])?;
    let is_recorded = |kind: &str, words: &str| {
        records.iter().any(|record| record["kind"] == kind && text(&record["message"]).contains(words))
    };
    let missing: Vec<_> = wanted.iter().filter(|(kind, words)| !is_recorded(kind, words)).collect();
    assert!(missing.is_empty(), "{missing:?}");
    Ok(())
}

/// No command prints a stored map, but its strings stand in the files as they are.
fn assert_stores(fixture: &Fixture, words: &[&str]) -> Result<()> {
    for ending in ["log", "snap"] {
        let stored = read_all(files_ending(&fixture.path(DATA), ending)?)?;
        let missing: Vec<_> = words.iter().filter(|word| !stored.contains(**word)).collect();
        assert!(missing.is_empty(), "no .{ending} file has {missing:?}");
    }
    Ok(())
}

fn read_all(files: Vec<PathBuf>) -> Result<String> {
    let mut all = String::new();
    for file in files {
        all += &String::from_utf8_lossy(&fs::read(file)?);
    }
    Ok(all)
}

fn object(fixture: &Fixture, kind: &str, name: &str) -> Result<Value> {
    let found = fixture.objects()?.into_iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name);
    found.with_context(|| format!("there is no {kind} {name}"))
}

fn grant_settings(fixture: &Fixture) -> Result<Vec<Value>> {
    let objects = fixture.objects()?;
    let balancers = objects.iter().filter(|object| object["kind"] == "Balancer");
    let grants = balancers.flat_map(|balancer| items(&balancer["status"]["grants"]));
    Ok(grants.map(|grant| grant["settings"].clone()).collect())
}

fn state_at_snapshot(fixture: &Fixture) -> Result<String> {
    let seq = snapshot_seq(&fixture.path(DATA))?.to_string();
    Ok(fixture.answer(&["state", "--at", &seq])?[0].to_string())
}

#[tokio::test]
async fn every_data_folder_has_a_snapshot_sealed_files_and_live_records() -> Result<()> {
    for commit in RELEASES {
        let fixture = Fixture::unpack(commit).await?;
        let sealed = files_ending(&fixture.path(DATA), "log")?;
        let last_of = |file: &PathBuf| file.file_stem()?.to_str()?.rsplit('-').next()?.parse::<u64>().ok();
        let last_sealed = sealed.iter().filter_map(last_of).max();
        let last = fixture.answer(&["history"])?.last().unwrap()["seq"].as_u64();
        assert!(Some(snapshot_seq(&fixture.path(DATA))?) <= last_sealed && last_sealed < last, "{sealed:?} {last:?}");
    }
    Ok(())
}

#[tokio::test]
async fn every_run_has_what_all_releases_could_store() -> Result<()> {
    for commit in RELEASES {
        let fixture = Fixture::unpack(commit).await?;
        assert_has_records(&fixture, &IN_EVERY_LOG)?;
        assert_stores(&fixture, &["sourceRanges", "pinnedTargetPort", "berth.dev/terminating"])?;

        let state = state_at_snapshot(&fixture)?;
        for failure in ["quota exceeded", "HTTP 500", "Maybe", "address not allowed", "HTTP 503", "Perhaps"] {
            assert!(state.contains(failure), "{commit}'s snapshot lacks {failure:?}");
        }
        let settings = grant_settings(&fixture)?;
        for (key, value) in [
            ("sourceRanges", "127.0.0.0/8,198.51.100.0/24"),
            ("sourceRanges", "198.51.100.128/25"),
            ("sourceRanges", "127.2.0.0/16"),
            ("pinnedTargetPort", "8080"),
            ("pinnedTargetPort", "0"),
        ] {
            assert!(settings.iter().any(|found| found[key] == value), "{commit} has no grant with {key}={value}");
        }
        let group = object(&fixture, "BackendGroup", "typed")?;
        assert_eq!(group["spec"]["parameters"]["berth.dev/terminating"], "true");
        assert_eq!(group["status"]["registeredBackends"], 2);
    }
    Ok(())
}

#[tokio::test]
async fn the_second_run_has_what_that_release_added() -> Result<()> {
    let fixture = Fixture::unpack(SECOND).await?;
    assert_has_records(&fixture, &IN_THE_SECOND_LOG)?;
    assert_stores(&fixture, &PORT_KEYS)?;
    assert_stores(&fixture, &BACKEND_KEYS)?;

    let settings = grant_settings(&fixture)?;
    for key in PORT_KEYS {
        assert!(settings.iter().any(|found| found[key].is_string()), "no grant has {key}");
    }
    assert!(settings.iter().any(|found| found["scheduler"] == "ip_hash"));
    let state = state_at_snapshot(&fixture)?;
    for words in [NO_ADDRESS, NO_COMMON_NUMBER, "is out of service at the cloud", "tcproute/default/to-web"] {
        assert!(state.contains(words), "the snapshot lacks {words:?}");
    }

    let shared = object(&fixture, "Service", "east-1")?["spec"].take();
    assert_eq!(items(&shared["loadBalancerSourceRanges"]).count(), 2);
    assert_eq!(shared["sessionAffinity"], "ClientIP");
    assert!(object(&fixture, "EndpointSlice", "east-1-tcp-7000")?.to_string().contains(r#""terminating":true"#));
    assert_eq!(condition(&object(&fixture, "PortClaim", "billed")?, "Ready")["reason"], "BalancerOutOfService");

    // Its tenant added a port before the snapshot, and another after it.
    let joint = object(&fixture, "PortClaim", "both")?;
    assert_eq!(joint["metadata"]["generation"], 3);
    assert_eq!(items(&joint["status"]["endpoints"]).count(), 6);
    Ok(())
}
