//! A plan for people, for programs, and as the `PortClaim`s for ingress-nginx's ports.

use std::fmt::Write;

use anyhow::Result;

use super::forecast::{Grant, Origin, Plan, Row};
use crate::history::text::{self, count, few, plain};

pub(super) fn json(plan: &Plan) -> Result<String> {
    Ok(text::json_line(plan)?)
}

/// The namespace and the name of each Service that can move on its own numbers.
pub(super) fn names(plan: &Plan) -> String {
    let moving = plan.services.iter().filter(|row| row.same_ports.is_some());
    moving.map(|row| name(row).replace('/', " ") + "\n").collect()
}

/// What is not converted also goes to standard error, since the rest may go straight to kubectl.
pub(super) fn claims(plan: &Plan) -> Result<String> {
    let mut yaml = String::new();
    for note in &plan.notes {
        eprintln!("berth: {}", plain(note));
    }
    for row in &plan.entries {
        for line in hindrances(row) {
            eprintln!("berth: {line}");
            writeln!(yaml, "# {line}")?;
        }
        if let Origin::Entry { claim: Some(claim), .. } = &row.origin {
            write!(yaml, "---\n{}", serde_saphyr::to_string(claim)?)?;
        }
    }
    Ok(yaml)
}

pub(super) fn table(plan: &Plan) -> Result<String> {
    let mut out = Vec::new();
    let rows = || plan.entries.iter().chain(&plan.services);
    let cells = |row: &Row| [name(row), now(row), place(row, &row.same_ports), place(row, &row.shifted_ports)];
    text::table(&mut out, ["SERVICE", "NOW", "SAME PORTS", "SHIFTED PORTS"], rows().map(cells))?;
    let mut out = String::from_utf8(out)?.trim_start().to_owned();
    let in_the_way: Vec<_> = rows().flat_map(hindrances).collect();
    for section in [in_the_way, plan.notes.iter().map(|note| plain(note)).collect(), summary(plan)] {
        if !section.is_empty() {
            writeln!(out, "\n{}", section.join("\n"))?;
        }
    }
    Ok(out.trim_start().to_owned())
}

fn summary(plan: &Plan) -> Vec<String> {
    let provider = plan.provider.map(|provider| format!(", with the provider {provider},")).unwrap_or_default();
    let need = |all: usize, shared: usize| match all - shared {
        0 => all.to_string(),
        kept => format!("{all} ({shared} shared, and {kept} for Services that stay)"),
    };
    let is_pending =
        |row: &&Row| matches!(&row.origin, Origin::Service { addresses_now, .. } if addresses_now.is_empty());
    let pending = match plan.services.iter().filter(is_pending).count() {
        0 => String::new(),
        pending => format!(", counting {pending} without an address yet"),
    };
    vec![
        format!(
            "The cluster has {} for {}{pending}.",
            count(plan.balancers_now, "load balancer"),
            count(plan.services.len(), "Service")
        ),
        format!("In pool {}{provider} it would need:", plain(&plan.pool)),
        format!("  if every port keeps its number: {}", need(plan.balancers_same_ports, plan.shared_same_ports)),
        format!("  if ports may shift: {}", need(plan.balancers_shifted_ports, plan.shared_shifted_ports)),
    ]
}

fn name(row: &Row) -> String {
    match &row.origin {
        Origin::Service { namespace, name, .. } => format!("{namespace}/{name}"),
        Origin::Entry { config_map, key, .. } => format!("{config_map}:{key}"),
    }
}

fn now(row: &Row) -> String {
    match &row.origin {
        Origin::Service { addresses_now, .. } if addresses_now.is_empty() => "pending".into(),
        Origin::Service { addresses_now, .. } => few(addresses_now),
        Origin::Entry { value, .. } => value.trim().to_owned(),
    }
}

fn place(row: &Row, grant: &Option<Grant>) -> String {
    let Some(Grant { balancer, ports }) = grant else {
        return if row.hindrances.iter().any(|it| it.blocks) { "stays" } else { "not needed" }.into();
    };
    let ports = ports.iter().map(|it| {
        let public = if it.external_port == it.port { String::new() } else { format!("{}:", it.external_port) };
        format!("{public}{}/{}", it.port, it.protocol)
    });
    format!("{balancer} {}", few(ports))
}

fn hindrances(row: &Row) -> impl Iterator<Item = String> {
    row.hindrances.iter().map(move |hindrance| {
        let verdict = match (&row.origin, hindrance.blocks, &row.shifted_ports) {
            (_, false, _) => "",
            (Origin::Entry { .. }, true, _) => " is not converted",
            (Origin::Service { .. }, true, Some(_)) => " cannot keep its numbers",
            (Origin::Service { .. }, true, None) => " stays",
        };
        plain(&format!("{}{verdict}: {}", name(row), hindrance.message))
    })
}
