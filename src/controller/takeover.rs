//! The start of a Berth that takes the place of enforce-shared-lb.

use anyhow::{Result, ensure};
use berth_actors::recovery;

use super::apis::Api;
use super::connection::Connection;
use super::start::Begun;
use crate::doors::enforce_shared_lb::Migration;

impl Begun {
    /// Records the balancers of enforce-shared-lb that the log does not have yet.
    pub async fn take_over(&mut self, connection: &Connection, migration: &mut Migration) -> Result<()> {
        ensure!(
            connection.apis.contains(&Api::Pools),
            "--config needs the pools API; install Berth's CRDs, and list it in --apis"
        );
        let copies = migration.adopt(&connection.kube, &self.journal.world()).await?;
        let appended =
            self.journal.append(|batch, world| recovery::take_over(world, batch, "enforce-shared-lb", copies));
        if let Some((entries, durable)) = appended {
            durable.wait().await?;
            self.entries.extend(entries);
            self.has_taken_over = true;
        }
        Ok(())
    }
}
