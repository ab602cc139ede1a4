//! Finds a driver's host as LBCF did, whose pod ran in `kube-system`.

use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use super::objects::SYSTEM;
use crate::hooks::Reach;

pub struct Resolver {
    /// For a tenant's driver.
    pub reach: Option<Reach>,
}

/// The name that a pod in `kube-system` would try before `host` itself.
fn in_system(host: &str) -> Option<Name> {
    let is_short = !host.contains('.') && host != "localhost";
    if is_short { format!("{host}.{SYSTEM}.svc").parse().ok() } else { None }
}

impl Resolver {
    fn look_up(&self, name: Name) -> Resolving {
        match &self.reach {
            Some(reach) => reach.resolve(name),
            None => Box::pin(async move {
                let found = tokio::net::lookup_host((name.as_str().to_owned(), 0)).await?;
                Ok(Box::new(found) as Addrs)
            }),
        }
    }
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let preferred = in_system(name.as_str()).map(|name| self.look_up(name));
        let as_written = self.look_up(name);
        let Some(preferred) = preferred else { return as_written };
        Box::pin(async move {
            if let Ok(found) = preferred.await {
                return Ok(found);
            }
            as_written.await
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_without_a_dot_is_sought_in_kube_system() {
        assert_eq!(in_system("my-driver").unwrap().as_str(), "my-driver.kube-system.svc");
        assert!(["my-driver.shop", "my-driver.", "localhost"].into_iter().all(|host| in_system(host).is_none()));
    }
}
