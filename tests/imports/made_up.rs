//! Shows on made-up trees that each rule fires, and only when it should.

use crate::offence::{Offence, Rule};
use crate::tree::Tree;

/// What every made-up tree holds, unless a test gives a file of the same name.
const BASE: [(&str, &str); 7] = [
    ("src/lib.rs", ""),
    ("actors/src/lib.rs", "pub use core::Core; pub use driver::Driver; pub use router::Router;"),
    ("actors/src/core.rs", "pub struct Core;"),
    ("actors/src/driver.rs", "pub trait Driver {}"),
    ("actors/src/router/mod.rs", "pub struct Router;"),
    ("actors/src/model/format1/mod.rs", "pub struct Request;"),
    ("store/src/lib.rs", ""),
];

fn offences(files: &[(&str, &str)]) -> Vec<Offence> {
    crate::offences(&Tree::new(&[&BASE, files].concat()))
}

fn broken(files: &[(&str, &str)]) -> Vec<Rule> {
    offences(files).iter().map(|offence| offence.rule).collect()
}

fn broken_by(file: &str, code: &str) -> Vec<Rule> {
    broken(&[(file, code)])
}

#[test]
fn an_import_that_points_up_is_found_however_it_is_written() {
    for code in [
        "use crate::doors::lbcf;",
        "use crate::{api, doors::{berth, lbcf}};",
        "fn f() { crate::cli::main(); }",
        "use super::super::controller::Args;",
        "pub use crate::doors::*;",
        "use crate as root; fn f() { root::cli::main(); }",
        "fn f() { println!(\"{}\", crate::cli::NAME); }",
        "struct S { #[serde(with = \"crate::cli::format\")] field: u8 }",
        "#[cfg(test)] mod tests { use super::super::super::cli; }",
        "fn f<'a>(_: &'a str) -> [char; 2] { ['\"', '\\''] } use crate::cli;",
    ] {
        assert_eq!(broken_by("src/cluster/table.rs", code), [Rule::Downwards], "{code}");
    }
}

#[test]
fn comments_and_text_import_nothing() {
    for code in [
        "// use crate::cli;",
        "/* use crate::cli; */",
        r#"const TEXT: &str = "a \" and crate::cli";"#,
        r##"const TEXT: &str = r#"a " and crate::cli"#;"##,
    ] {
        assert_eq!(broken_by("src/cluster/table.rs", code), [], "{code}");
    }
}

#[test]
fn a_new_folder_needs_a_place_in_the_order() {
    assert_eq!(broken_by("src/extras/mod.rs", "use crate::support::Pace;"), [Rule::Listed]);
}

#[test]
fn a_door_imports_no_other_door() {
    assert_eq!(broken_by("src/doors/lbcf/mod.rs", "use crate::doors::berth::Pools;"), [Rule::DoorsApart]);
    assert_eq!(broken_by("src/doors/lbcf/mod.rs", "use crate::{cluster::Table, doors::pool::check};"), []);
    assert_eq!(broken_by("src/doors/enforce_shared_lb/mod.rs", "use crate::doors::berth::Pools;"), []);
}

#[test]
fn doors_and_drivers_do_not_import_each_other() {
    assert_eq!(broken_by("src/doors/lbcf/mod.rs", "use crate::drivers::Registry;"), [Rule::DoorsAndDriversApart]);
    assert_eq!(broken_by("src/drivers/fake.rs", "use crate::doors::pool;"), [Rule::DoorsAndDriversApart]);
}

#[test]
fn a_driver_reaches_neither_the_controller_nor_the_engine() {
    for code in [
        "use crate::reconcile::Queue;",
        "use crate::controller::Args;",
        "use berth_actors::runtime::View;",
        "use berth_actors::Engine;",
        "use berth_actors::{Core, Driver};",
        "fn f(_: berth_actors::Router) {}",
    ] {
        assert_eq!(broken_by("src/drivers/fake.rs", code), [Rule::DriversOnlyAct], "{code}");
    }
    assert_eq!(broken_by("src/drivers/fake.rs", "use berth_actors::{Driver, model::Name};"), []);
}

#[test]
fn a_reexport_does_not_hide_the_engine_from_the_rule() {
    let files =
        [("src/cluster/mod.rs", "pub use berth_actors::Core;"), ("src/drivers/fake.rs", "use crate::cluster::Core;")];
    assert_eq!(broken(&files), [Rule::DriversOnlyAct]);
}

#[test]
fn edge_imports_only_hooks_and_support() {
    assert_eq!(broken_by("src/edge/nginx/mod.rs", "use crate::api::Mode;"), [Rule::EdgeStandsAlone]);
    assert_eq!(broken_by("src/edge/nginx/mod.rs", "use crate::{edge::agent, hooks::server, support::Pace};"), []);
}

#[test]
fn only_a_decoder_imports_the_old_format() {
    let code = "use crate::model::format1::Request;";
    assert_eq!(broken_by("actors/src/model/pool/mod.rs", code), [Rule::OldFormatIsOnlyDecoded]);
    assert_eq!(broken_by("actors/src/model/entry.rs", code), []);
    assert_eq!(broken_by("actors/src/model/format1/events.rs", code), []);
    assert_eq!(broken_by("actors/src/model/mod.rs", "mod format1;"), []);
    assert_eq!(broken_by("actors/src/model/mod.rs", "pub use format1::Request;"), [Rule::OldFormatIsOnlyDecoded]);
}

#[test]
fn a_ring_is_reported_with_its_files_and_an_import_for_each_step() {
    for folder in ["src/api", "actors/src", "store/src"] {
        let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| format!("{folder}/{name}.rs"));
        let found = offences(&[
            (&a, "use super::b::B;"),
            (&b, "use super::c; fn f() { c::run(); }"),
            (&c, "fn run(_: super::a::A, _: super::d::D) {}"),
            (&d, ""),
        ]);
        let expected = [
            format!("{}: {a}, {b}, {c}\n", Rule::NoRing),
            format!("    {a} imports B from {b}\n"),
            format!("    {b} imports run from {c}\n"),
            format!("    {c} imports A from {a}\n"),
        ];
        assert_eq!(found.iter().map(Offence::to_string).collect::<Vec<_>>(), [expected.concat()]);
    }
}

#[test]
fn two_files_may_import_each_other_but_not_draw_in_a_third() {
    let a = ("src/api/a.rs", "use super::b::B;");
    let b = ("src/api/b.rs", "use super::{a::A, c::C};");
    assert_eq!(broken(&[a, b, ("src/api/c.rs", "")]), []);
    assert_eq!(broken(&[a, b, ("src/api/c.rs", "use super::b::B;")]), [Rule::NoRing]);
}

#[test]
fn a_subfolder_is_one_member_of_its_parent() {
    let found = offences(&[
        ("src/api/a.rs", "use super::b::B;"),
        ("src/api/b.rs", "use super::inner::one::One;"),
        ("src/api/inner/one.rs", ""),
        ("src/api/inner/other.rs", "use crate::api::a::A;"),
    ]);
    let rings: Vec<_> = found.iter().map(|offence| Vec::from_iter(&offence.files)).collect();
    assert_eq!(rings, [["src/api/a.rs", "src/api/b.rs", "src/api/inner/"]]);
}

#[test]
fn an_import_through_a_reexport_counts_against_the_file_that_defines_the_item() {
    for (reexport, import) in [
        ("pub use c::C;", "use super::C;"),
        ("pub(crate) use self::c::C as Other;", "use crate::api::Other;"),
        ("pub use c::*;", "use super::C;"),
        ("pub use c::C;", "use super::*; fn f(_: C) {}"),
        ("pub use c::c;", "use super::c;"),
    ] {
        let found = offences(&[
            ("src/api/mod.rs", reexport),
            ("src/api/a.rs", "use super::b::B;"),
            ("src/api/b.rs", import),
            ("src/api/c.rs", "use super::a::A; pub struct C; pub fn c() {}"),
        ]);
        let rings: Vec<_> = found.iter().map(|offence| Vec::from_iter(&offence.files)).collect();
        assert_eq!(rings, [["src/api/a.rs", "src/api/b.rs", "src/api/c.rs"]], "{reexport} {import}");
    }
}

#[test]
fn a_mod_rs_is_in_a_ring_only_by_what_it_uses_itself() {
    let with = |code: &str| {
        let code = format!("mod a; mod b; pub use a::{{A, run}}; pub struct Shared; {code}");
        broken(&[
            ("src/api/mod.rs", &code),
            ("src/api/a.rs", "use super::b::B;"),
            ("src/api/b.rs", "use super::Shared;"),
        ])
    };
    for code in ["", "fn f(run: Shared) { run.run(); }", "impl Shared { fn run() {} }"] {
        assert_eq!(with(code), [], "{code}");
    }
    for code in ["fn f(_: A) {}", "fn f() { run(); }", "fn f() { a::other(); }", "use a::Private;"] {
        assert_eq!(with(code), [Rule::NoRing], "{code}");
    }
}

#[test]
fn tests_close_no_ring() {
    let with = |code: String| {
        broken(&[
            ("src/api/a.rs", "use super::b::B;"),
            ("src/api/b.rs", "use super::c::C;"),
            ("src/api/c/mod.rs", &code),
            ("src/api/c/checks.rs", "use crate::api::a::A;"),
        ])
    };
    for code in [
        "",
        "#[cfg(test)] use super::a::{A, Other};",
        "#[cfg(test)] mod tests { use crate::api::a::A; }",
        "#[cfg(test)] fn f<T, U>(_: super::a::A) {}",
    ] {
        assert_eq!(with(format!("#[cfg(test)] mod checks; {code}")), [], "{code}");
    }
    for code in ["use super::a::A;", "struct C { #[cfg(test)] calls: u8, a: super::a::A }"] {
        assert_eq!(with(format!("#[cfg(test)] mod checks; {code}")), [Rule::NoRing], "{code}");
    }
    assert_eq!(with("mod checks;".to_owned()), [Rule::NoRing]);
}
