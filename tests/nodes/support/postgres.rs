//! Real PostgreSQL, from conda-forge.

use std::path::{Path, PathBuf};

use berth_sandbox::Tools;
use berth_sandbox::nodes::Image;

use super::{Result, Value, With, json, manifests};

const IMAGE: &str = "localhost/postgres:1";
const NOBODY: &str = "65534:65534";

pub struct Postgres {
    pub psql: PathBuf,
    pub image: Image,
}

impl Postgres {
    /// It blocks.
    pub fn find() -> Result<Self> {
        let psql = Tools::extra("psql", "postgresql=17")?;
        let image = Image::new(IMAGE, &["/bin/sh"]).user(NOBODY).stopped_by_sigkill();
        let image = image.file(Path::new("/bin/sh"))?.file(Path::new("/etc/passwd"))?;
        let image = image.file(&psql.with_file_name("postgres"))?.file(&psql.with_file_name("initdb"))?;
        Ok(Self { psql, image })
    }

    /// The pod `db` in a team's namespace. It trusts a user of the team's name from the `clients` network.
    pub fn server(&self, team: &str, node: &str, clients: &str) -> Value {
        let prefix = self.psql.ancestors().nth(2).unwrap();
        let bin = prefix.join("bin").display().to_string();
        let script = format!(
            "{bin}/initdb --no-sync --no-locale --username {team} /tmp/data \
             && echo 'host all all {clients} trust' > /tmp/data/pg_hba.conf \
             && exec {bin}/postgres -D /tmp/data -c listen_addresses=0.0.0.0 -c unix_socket_directories="
        );
        let container = json!({
            "name": "postgres", "image": IMAGE, "args": ["-c", script], "ports": [{"containerPort": 5432}],
            "readinessProbe": {"tcpSocket": {"port": 5432}, "periodSeconds": 1},
            "volumeMounts": [{"name": "programs", "mountPath": prefix}, {"name": "data", "mountPath": "/tmp"}],
        });
        let volumes = json!([{"name": "programs", "hostPath": {"path": prefix}}, {"name": "data", "emptyDir": {}}]);
        let spec = json!({"nodeName": node, "containers": [container], "volumes": volumes});
        manifests::pod(&format!("{team}/db"), "db", &[]).with(json!({"spec": spec}))
    }
}
