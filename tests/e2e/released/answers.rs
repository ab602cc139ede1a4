//! Today's binary reads each release's data folder and backup, and answers as that release did.

use super::fixture::*;
use super::wording::{reword_changes, set_wording_aside};
use crate::support::*;

#[tokio::test]
async fn every_log_opens_whole() -> Result<()> {
    for commit in RELEASES {
        let fixture = Fixture::unpack(commit).await?;
        let restored = format!("--data-dir={}", fixture.path("restored").display());
        berth(&["log", "restore", fixture.path(BACKUP).to_str().unwrap(), &restored]).await?;
        for source in fixture.sources().iter().chain([&restored]) {
            assert_eq!(ask(BERTH, &["log", "verify"], source).await?, fixture.answer(&["log", "verify"])?);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_tail_that_was_set_aside_can_be_read() -> Result<()> {
    let fixture = Fixture::unpack(SECOND).await?;
    let tail = std::fs::read_dir(fixture.path(DATA).join("set-aside"))?.next().context("there is no tail")??;
    let source = format!("--data-dir={}", tail.path().display());
    ask(BERTH, &["log", "verify"], &source).await?;
    let records = ask(BERTH, &["history", "--object", "service/default/unseen"], &source).await?;
    assert!(records.iter().any(|record| record["kind"] == "port-granted"), "{records:?}");
    Ok(())
}

/// The verdicts of `replay --verify`: on the whole log, and on the part that starts from the snapshot.
async fn verdicts(fixture: &Fixture) -> Result<[Value; 2]> {
    let [folder, backup] = fixture.sources();
    let after_snapshot = (snapshot_seq(&fixture.path(DATA))? + 1).to_string();
    let whole = ask(BERTH, &["replay", "--verify"], &backup).await?.remove(0);
    let tail = ask(BERTH, &["replay", "--verify", "--since", &after_snapshot], &folder).await?.remove(0);
    Ok([whole, tail])
}

#[tokio::test]
async fn the_rules_agree_with_every_log() -> Result<()> {
    for commit in RELEASES {
        let fixture = Fixture::unpack(commit).await?;
        let [whole, tail] = verdicts(&fixture).await?;
        assert!(whole["difference"].is_null() && tail["difference"].is_null(), "{commit}: {whole} {tail}");
        assert_eq!(whole["records"], fixture.answer(&["history"])?.len());
    }
    Ok(())
}

/// These releases had the first version of the rules.
#[tokio::test]
async fn decisions_under_older_rules_are_counted() -> Result<()> {
    for commit in RELEASES {
        let fixture = Fixture::unpack(commit).await?;
        let [whole, _] = verdicts(&fixture).await?;
        assert!(whole["checked"] == 0 && whole["other_rules"] == json!([1]), "{commit}: {whole}");
        let decided = fixture.answer(&["replay", "--verify"])?[0]["checked"].as_u64();
        assert!(whole["unchecked"].as_u64() >= decided && decided > Some(0), "{commit}: {whole}");
    }
    Ok(())
}

/// The second release added fields, and meant to change three things. All else is as the first release said it.
#[tokio::test]
async fn the_first_releases_questions_get_its_answers() -> Result<()> {
    compare_answers(FIRST, |recorded, today| {
        // `who` has learnt to find LBCF's balancers.
        if recorded["notes"].to_string().contains("stands alone and grants no ports") {
            assert_eq!(items(&today["holders"]).count(), 1, "{today}");
            return *today = recorded.clone();
        }
        remove_added_fields(recorded, today);
        for answer in [recorded, today] {
            // A pool's capacity now leaves out the free room of a draining balancer.
            if items(&answer["balancers"]).any(|balancer| balancer["state"] == "draining") {
                let pools = answer["pools"].as_array_mut().unwrap();
                pools.iter_mut().find(|pool| pool["name"] == "games").unwrap()["max_listeners"].take();
            }
            // Problems come in another order.
            if let Some(Value::Array(problems)) = answer.get_mut("problems") {
                problems.sort_by_key(Value::to_string);
            }
        }
    })
    .await
}

#[tokio::test]
async fn the_second_releases_questions_get_its_answers() -> Result<()> {
    compare_answers(SECOND, |recorded, today| {
        remove_added_fields(recorded, today);
        allow_for_small_ranges(recorded, today);
    })
    .await
}

/// A pool's capacity now counts its port range, and these have fewer numbers than slots.
fn allow_for_small_ranges(recorded: &Value, today: &mut Value) {
    let Some(pools) = today.get_mut("pools").and_then(Value::as_array_mut) else { return };
    for (pool, recorded) in pools.iter_mut().zip(items(&recorded["pools"])) {
        if recorded["max_listeners"] == 50 && [1, 11].iter().any(|numbers| pool["max_listeners"] == *numbers) {
            pool["max_listeners"] = json!(50);
        }
    }
}

/// `allow` takes the differences that are meant out of a recorded line and today's. The two must then be equal.
async fn compare_answers(commit: &'static str, allow: impl Fn(&mut Value, &mut Value)) -> Result<()> {
    let fixture = Fixture::unpack(commit).await?;
    let [folder, backup] = fixture.sources();
    let mut differences = Vec::new();
    for Answer { command, lines } in fixture.answers()? {
        // It names the version of the rules, and has tests of its own.
        if command == ["replay", "--verify"] {
            continue;
        }
        // Opening sled is slow, so the folder gets only the questions that cover the whole log.
        let sources = if command.len() == 1 { vec![&backup, &folder] } else { vec![&backup] };
        for source in sources {
            let answered = ask(BERTH, &command, source).await?;
            assert_eq!(answered.len(), lines.len(), "the lines of {command:?}");
            for (index, (mut recorded, mut today)) in lines.iter().cloned().zip(answered).enumerate() {
                reword_changes(&mut recorded);
                set_wording_aside(&mut recorded, &mut today);
                allow(&mut recorded, &mut today);
                let place = format!("`{}`, line {}: ", command.join(" "), index + 1);
                describe_differences(&place, &recorded, &today, &mut differences);
            }
        }
    }
    let shown = &differences[..differences.len().min(40)];
    assert!(differences.is_empty(), "{} differences:\n{}", differences.len(), shown.join("\n"));
    Ok(())
}

fn remove_added_fields(recorded: &Value, today: &mut Value) {
    match (recorded, today) {
        (Value::Object(recorded), Value::Object(today)) => {
            today.retain(|name, _| recorded.contains_key(name));
            // Every problem now has a reason.
            if recorded.get("reason").is_some_and(Value::is_null) {
                today.insert("reason".into(), Value::Null);
            }
            // `why` shows more of the records that lie behind an object's own.
            if let (Some(old), Some(Value::Array(new))) = (recorded.get("chain"), today.get_mut("chain")) {
                new.retain(|line| items(old).any(|known| known["seq"] == line["seq"]));
            }
            for (name, value) in today {
                remove_added_fields(&recorded[name], value);
            }
        }
        (Value::Array(recorded), Value::Array(today)) => {
            for (recorded, today) in recorded.iter().zip(today) {
                remove_added_fields(recorded, today);
            }
        }
        _ => {}
    }
}

fn describe_differences(path: &str, recorded: &Value, today: &Value, differences: &mut Vec<String>) {
    match (recorded, today) {
        _ if recorded == today => {}
        (Value::Object(old), Value::Object(new))
            if old.len() == new.len() && old.keys().all(|it| new.contains_key(it)) =>
        {
            for (name, value) in old {
                describe_differences(&format!("{path}/{name}"), value, &new[name], differences);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                describe_differences(&format!("{path}/{index}"), old, new, differences);
            }
        }
        _ => differences.push(format!("{path} was {:.600}, and is {:.600}", recorded.to_string(), today.to_string())),
    }
}
