//! Why a port has its number, and why a tenure ends.

use serde::{Deserialize, Serialize};

use super::Balancer;
use crate::model::{
    DesiredPort, ListenerKey, Numbers, NumbersByPort, ObjectRef, Owner, Placement, Reason, Request, Socket,
};

/// Why a port was granted one number and not another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Grounds {
    /// It is the number that was asked for. Format 1 says this of any number that nothing displaced.
    Asked,
    /// The claim's pools agreed on it.
    Agreed,
    /// The claim has it on the balancer that it is leaving.
    Moved,
    /// The claim had it here until lately.
    Former,
    /// The number that it wanted was not to be had.
    Displaced(Reason),
    /// It could not keep the number that it has on the balancer that it is leaving.
    Renumbered { had: u16, obstacle: Option<Reason> },
    /// It follows the other ports of its pair or run.
    Together,
    /// The number that it wanted or had is free, but was another claim's last.
    PassedOver { socket: Socket, last_owner: ObjectRef },
}

/// Why a tenure ended. After any but `Closed`, another begins on the same listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TenureEnd {
    /// Format 1 says this of every end.
    Closed,
    /// The owner's object was deleted and made again.
    OwnerReplaced,
    TargetChanged,
    AddressChanged,
}

/// All that a claim asks of one port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub owner: Owner,
    pub desired: DesiredPort,
    pub placement: Placement,
    pub chosen: Option<u16>,
}

impl Balancer {
    /// `former` are the numbers that the claim held here until lately.
    pub(super) fn grounds(
        &self,
        request: &Request,
        numbers: &Numbers,
        former: &NumbersByPort,
        port: &DesiredPort,
        granted: &ListenerKey,
    ) -> Grounds {
        let obstacle = |number| {
            let is_forbidden = !self.spec.rules.allows(number);
            self.obstacle(request, &port.at(number)).or(is_forbidden.then_some(Reason::PortNotAllowed { port: number }))
        };
        let passed_over = |number| {
            let release = self.released.by_another(&request.owner.claim, port.at(number).socket());
            let release = release.filter(|_| obstacle(number).is_none())?;
            Some(Grounds::PassedOver { socket: release.socket, last_owner: release.claim.clone() })
        };
        match (numbers, numbers.of(port)) {
            _ if port.exact.is_some() => Grounds::Asked,
            (Numbers::Required(_), Some(_)) if request.placement.is_joint() => Grounds::Agreed,
            (_, Some(had)) if had == granted.port => Grounds::Moved,
            (_, Some(had)) => passed_over(had).unwrap_or_else(|| Grounds::Renumbered { had, obstacle: obstacle(had) }),
            _ if granted.port == port.wanted.port => Grounds::Asked,
            _ if former.get(&port.wanted) == Some(&granted.port) => Grounds::Former,
            _ => passed_over(port.wanted.port)
                .unwrap_or_else(|| obstacle(port.wanted.port).map_or(Grounds::Together, Grounds::Displaced)),
        }
    }
}
