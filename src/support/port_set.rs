//! Port numbers written as a list of numbers and ranges, such as `22,30000-32767`.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PortSet(pub BTreeSet<u16>);

impl FromStr for PortSet {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut ranges = Vec::new();
        for entry in list.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (from, to) = entry.split_once('-').unwrap_or((entry, entry));
            match (from.trim().parse::<u16>(), to.trim().parse::<u16>()) {
                (Ok(from), Ok(to)) if 0 < from && from <= to => ranges.push((from, to)),
                _ => return Err(format!("{entry:.40} is neither a port from 1 to 65535 nor a range such as 80-90")),
            }
        }
        // Overlaps are skipped, so that a long list of wide ranges costs no more than one.
        ranges.sort_unstable();
        let mut ports = BTreeSet::new();
        for (from, to) in ranges {
            let highest = ports.last().copied().unwrap_or(0);
            ports.extend(from.max(highest)..=to);
        }
        Ok(Self(ports))
    }
}

impl fmt::Display for PortSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ports: Vec<u16> = self.0.iter().copied().collect();
        let runs = ports.chunk_by(|port, next| next - port == 1).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            single => single.iter().map(u16::to_string).collect(),
        });
        f.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_as_typed_and_written_short() {
        let tidy = |list: &str| list.parse::<PortSet>().map(|ports| ports.to_string());
        assert_eq!(tidy(" 30000 - 32767, 22,23 ,31000-31001,65535,").unwrap(), "22-23,30000-32767,65535");
        assert_eq!(tidy("").unwrap(), "");
        for bad in ["0", "65536", "90-80", "80-", "http"] {
            assert!(tidy(bad).unwrap_err().starts_with(bad));
        }
    }
}
