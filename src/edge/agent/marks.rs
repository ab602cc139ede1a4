//! A flow's mark says where its other end is.

use std::str::FromStr;

/// Its pod is on the node where it entered.
pub const HERE: u32 = 1;
/// Its backend is outside the cluster.
pub const OUTSIDE: u32 = 2;
/// The numbers from here on stand for other nodes.
pub const FIRST_PEER: u32 = 3;

/// The bits of a mark that are the agent's. They need not be next to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marks(u32);

impl Marks {
    pub fn mask(self) -> u32 {
        self.0
    }

    /// The highest number that fits.
    pub fn last(self) -> u32 {
        (1 << self.0.count_ones()) - 1
    }

    pub fn of(self, number: u32) -> u32 {
        let bits = (0..u32::BITS).map(|shift| 1 << shift).filter(|bit| self.0 & bit != 0);
        bits.enumerate().filter(|(place, _)| number >> place & 1 == 1).map(|(_, bit)| bit).sum()
    }
}

impl FromStr for Marks {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.trim().to_lowercase();
        let mask = digits.strip_prefix("0x").and_then(|digits| u32::from_str_radix(digits, 16).ok());
        let mask = mask.filter(|mask| (4..=14).contains(&mask.count_ones()));
        mask.map(Self).ok_or_else(|| "give a hexadecimal mask with 4 to 14 bits set, such as 0x1f7f".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_skips_the_bits_that_others_own() {
        let marks: Marks = "0x1F7F".parse().unwrap();
        assert_eq!([1, 127, 128, marks.last()].map(|number| marks.of(number)), [1, 0x7f, 0x100, 0x1f7f]);
        assert!(["8063", "0x3", "0xffffffff"].iter().all(|text| text.parse::<Marks>().is_err()));
    }
}
