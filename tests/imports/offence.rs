//! The rules, and what breaks one.

use std::collections::BTreeSet;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    Listed,
    Downwards,
    DoorsApart,
    DoorsAndDriversApart,
    DriversOnlyAct,
    EdgeStandsAlone,
    OldFormatIsOnlyDecoded,
    NoRing,
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Listed => "Every folder of src/ has a place in the order",
            Self::Downwards => "A folder of src/ imports only those below it",
            Self::DoorsApart => "No door imports another",
            Self::DoorsAndDriversApart => "Doors and drivers do not import each other",
            Self::DriversOnlyAct => "A driver imports nothing of reconcile, the controller or the engine",
            Self::EdgeStandsAlone => "Of this crate, edge imports only hooks and support",
            Self::OldFormatIsOnlyDecoded => "Only the files that decode import the types of an old format",
            Self::NoRing => "No three files of a folder import each other in a ring",
        })
    }
}

pub struct Offence {
    pub rule: Rule,
    /// The file that imports, or the files and folders of a ring.
    pub files: BTreeSet<String>,
    /// The imports that show it.
    pub evidence: Vec<String>,
}

impl fmt::Display for Offence {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let files: Vec<_> = self.files.iter().map(String::as_str).collect();
        writeln!(out, "{}: {}", self.rule, files.join(", "))?;
        self.evidence.iter().try_for_each(|line| writeln!(out, "    {line}"))
    }
}
