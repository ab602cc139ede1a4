use serde_json::{Value, json};

use super::*;
use crate::api::lenient;

/// A valid rule for any list, with `field` set to `value`.
fn rule(field: &str, value: Value) -> Value {
    let mut rule = json!({
        "serviceName": "web", "namespace": "shop", "clbPort": 80, "servicePort": 8080, "startPort": 3000,
        "host": "shop.test", "path": "/", "tls": {"mode": "unidirectional", "certId": "a"},
    });
    *field.split('.').fold(&mut rule, |parent, key| &mut parent[key]) = value;
    rule
}

fn read(spec: Value) -> Result<Vec<DesiredPort>, String> {
    let spec = lenient(spec)?;
    Ok(ports(&spec).map_err(|problem| problem.message)?.into_iter().map(|(port, _)| port).collect())
}

fn https(field: &str, value: Value) -> Result<DesiredPort, String> {
    read(json!({"https": [rule(field, value)]})).map(|mut ports| ports.remove(0))
}

fn setting(list: &str, field: &str, value: Value, name: &str) -> Value {
    serde_json::from_str(&read(json!({list: [rule(field, value)]})).unwrap()[0].settings.other[name]).unwrap()
}

fn range_ports(list: &str, fields: Value) -> Result<Vec<(u16, String)>, String> {
    let mut rule = rule("clbPort", 0.into());
    fields.as_object().unwrap().iter().for_each(|(key, value)| rule[key] = value.clone());
    Ok(read(json!({"statefulset": {list: [rule]}}))?.into_iter().map(|port| (port.wanted.port, port.name)).collect())
}

#[test]
fn every_number_is_held_to_its_range() {
    let ranges = [
        ("clbPort", 1, 65535),
        ("servicePort", 1, 65535),
        ("sessionTime", 30, 3600),
        ("healthCheck.timeout", 2, 60),
        ("healthCheck.intervalTime", 5, 300),
        ("healthCheck.healthNum", 2, 10),
        ("healthCheck.unHealthNum", 2, 10),
        ("healthCheck.httpCode", 1, 31),
    ];
    for (field, low, high) in ranges {
        for value in [low, high] {
            assert!(https(field, value.into()).is_ok(), "{field} {value}");
        }
        // A zero is an unset field.
        for value in [if low == 1 { -1 } else { low - 1 }, high + 1, i64::MAX] {
            assert_eq!(
                https(field, value.into()).unwrap_err(),
                format!("https[0]: {field} must be from {low} to {high}")
            );
        }
    }
    let weighted = |weight: i64| https("lbPolicy", json!({"strategy": "wrr", "backendWeights": [{"weight": weight}]}));
    assert_eq!([-1, 0, 100, 101].map(|weight| weighted(weight).is_ok()), [false, true, true, false]);
}

#[test]
fn required_fields_and_texts_are_checked() {
    for field in ["serviceName", "namespace", "clbPort", "servicePort", "host", "path", "tls", "tls.mode", "tls.certId"]
    {
        assert!(https(field, Value::Null).unwrap_err().contains(field.trim_start_matches("tls.")), "{field}");
    }
    for (field, start) in [("host", "a"), ("path", "/"), ("healthCheck.httpCheckPath", "/")] {
        assert!(https(field, format!("{start:a<80}").into()).is_ok());
        assert!(https(field, format!("{start:a<81}").into()).unwrap_err().contains(field));
    }
    for (field, bad) in
        [("host", "a.test:80"), ("host", "a b"), ("path", "api"), ("path", "/\n"), ("serviceName", "a#1")]
    {
        assert!(https(field, bad.into()).unwrap_err().contains(field), "{bad}");
    }
    assert_eq!(https("host", "Shop.Test".into()).unwrap().route().unwrap().host, "shop.test");
    for strategy in STRATEGIES {
        assert_eq!(
            https("lbPolicy.strategy", strategy.into()).unwrap().settings.to_attributes()["scheduler"],
            strategy
        );
    }
    assert!(https("lbPolicy", json!({})).is_err() && https("lbPolicy.strategy", "random".into()).is_err());
}

#[test]
fn a_health_check_has_defaults_and_is_off_unless_enabled() {
    assert!(read(json!({"tcp": [rule("sessionTime", 0.into())]})).unwrap()[0].settings.to_attributes().is_empty());
    assert_eq!(setting("tcp", "healthCheck.timeout", 3.into(), "healthCheck"), json!({"enabled": false}));
    let mut defaults = json!({"enabled": true, "timeout": 2, "intervalTime": 5, "healthNum": 3, "unHealthNum": 3});
    assert_eq!(setting("udp", "healthCheck.enabled", true.into(), "healthCheck"), defaults);
    defaults["httpCode"] = 31.into();
    defaults["httpCheckPath"] = "/".into();
    assert_eq!(
        setting("http", "healthCheck", json!({"enabled": true, "httpCheckPath": "list"}), "healthCheck"),
        defaults
    );
}

#[test]
fn inline_certificates_are_whole_and_become_a_digest() {
    let inline = json!({
        "mode": "mutual", "certServerName": "n", "certServerKey": "PRIVATE", "certServerContent": "c",
        "certClientCaName": "n", "certCilentCaContent": "ca",
    });
    let logged = setting("https", "tls", inline.clone(), "tls");
    assert_eq!(logged.as_object().unwrap().len(), 2, "{logged}");
    for field in inline.as_object().unwrap().keys() {
        let mut edited = inline.clone();
        edited[field] = "".into();
        assert!(https("tls", edited.clone()).is_err(), "{field}");
        edited[field] = if field == "mode" { "unidirectional" } else { "other" }.into();
        assert_ne!(setting("https", "tls", edited, "tls")["sha256"], logged["sha256"]);
    }
    let unused_key = setting("https", "tls.certServerKey", "PRIVATE".into(), "tls");
    assert_eq!(unused_key, json!({"mode": "unidirectional", "certId": "a"}));
    assert!(!https("tls.certId", "BEGIN PRIVATE KEY".into()).unwrap_err().contains("PRIVATE"));
}

#[test]
fn an_ordinal_owns_a_segment_counted_from_zero() {
    let owned = |port, ordinal: u16| (port, format!("shop/web#{ordinal}"));
    assert_eq!(range_ports("tcp", json!({})).unwrap(), [owned(3000, 0)]);
    for list in ["tcp", "udp", "http", "https"] {
        let found = range_ports(list, json!({"startIndex": 2, "endIndex": 3, "segmentLength": 2})).unwrap();
        assert_eq!(found, [owned(3004, 2), owned(3005, 2), owned(3006, 3), owned(3007, 3)]);
    }
    assert_eq!(range_ports("tcp", json!({"startPort": 65534, "endIndex": 1})).unwrap()[1], owned(65535, 1));
    for (fields, cause) in [
        (json!({"startPort": 0}), "startPort"),
        (json!({"startIndex": 1}), "endIndex must be from 1"),
        (json!({"segmentLength": -1}), "segmentLength"),
        (json!({"startPort": 65535, "endIndex": 1}), "ends at port 65536"),
        (json!({"endIndex": 65535, "segmentLength": 65535}), "above 65535"),
        (json!({"endIndex": 60000}), "at most 5000"),
        (json!({"sessionTime": 1}), "sessionTime"),
    ] {
        assert!(range_ports("tcp", fields).unwrap_err().contains(cause), "{cause}");
    }
}

#[test]
fn only_routes_of_one_protocol_and_udp_share_a_number() {
    let plain = rule("path", "/".into());
    let other_path = rule("path", "/api".into());
    assert!(read(json!({"tcp": [plain], "udp": [plain]})).is_ok());
    assert!(read(json!({"http": [plain, other_path], "udp": [plain]})).is_ok());
    for spec in [
        json!({"tcp": [plain, plain]}),
        json!({"http": [plain, plain]}),
        json!({"tcp": [plain], "http": [plain]}),
        json!({"http": [plain], "https": [other_path]}),
    ] {
        assert!(read(spec).unwrap_err().contains("conflicts with"));
    }
    let at_the_end =
        json!({"tcp": [rule("clbPort", 3009.into())], "statefulset": {"tcp": [rule("endIndex", 9.into())]}});
    assert_eq!(read(at_the_end).unwrap_err(), "statefulset.tcp[0]: 3009/TCP conflicts with tcp[0]");
}
