//! Packs programs of this machine as a container image, which needs no registry and no builder.

use std::collections::BTreeMap;
use std::env::consts;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

/// What goes into an image. Each call adds a layer, so a node stores a program that two images have only once.
#[derive(Clone, Debug)]
pub struct Image {
    name: String,
    entrypoint: Vec<String>,
    user: String,
    stop_signal: &'static str,
    /// Where its programs find libraries, besides the usual places.
    library_path: String,
    layers: Vec<Layer>,
}

/// By path in the image.
type Layer = BTreeMap<PathBuf, Entry>;

#[derive(Clone, Debug)]
enum Entry {
    Folder,
    CopyOf(PathBuf),
    LinkTo(PathBuf),
}

impl Image {
    /// An empty image with a name such as `localhost/berth:1`. It runs as the chart's user.
    pub fn new(name: &str, entrypoint: &[&str]) -> Self {
        let entrypoint = entrypoint.iter().map(ToString::to_string).collect();
        Self {
            name: name.to_owned(),
            entrypoint,
            user: "65532:65532".into(),
            stop_signal: "SIGTERM",
            library_path: String::new(),
            layers: vec![],
        }
    }

    /// Runs as this `UID:GID`.
    pub fn user(self, user: &str) -> Self {
        Self { user: user.to_owned(), ..self }
    }

    /// For a program that has no handler for SIGTERM, which the first process of a container would then ignore.
    pub fn stopped_by_sigkill(self) -> Self {
        Self { stop_signal: "SIGKILL", ..self }
    }

    /// For the programs that are added after this.
    pub(super) fn finding_libraries_in(self, folders: &OsStr) -> Self {
        Self { library_path: folders.to_string_lossy().into_owned(), ..self }
    }

    /// Adds a program and its libraries, and puts it on PATH as `name`.
    pub fn program(mut self, name: &str, path: &Path) -> Result<Self> {
        // It keeps its path, since it may look for its libraries beside itself.
        let path = path.canonicalize().with_context(|| format!("cannot find {}", path.display()))?;
        let mut layer = with_libraries(&path, &self.library_path)?;
        let on_path = Path::new("/usr/local/bin").join(name);
        if on_path != path {
            add(&mut layer, &on_path, Entry::LinkTo(in_image(&path)));
        }
        self.layers.push(layer);
        Ok(self)
    }

    /// Adds a file, with any libraries that it needs. It keeps its path, unless that is in `/tmp`.
    pub fn file(mut self, path: &Path) -> Result<Self> {
        self.layers.push(with_libraries(path, &self.library_path)?);
        Ok(self)
    }

    /// Writes an archive as `docker save` does.
    pub(super) fn save(&self, path: &Path) -> Result<()> {
        let mut archive = Builder::new(File::create(path)?);
        let (mut files, mut digests) = (Vec::new(), Vec::new());
        for layer in &self.layers {
            let packed = pack(layer)?;
            let digest = hex::encode(Sha256::digest(&packed));
            let file = format!("{digest}.tar");
            append_file(&mut archive, Path::new(&file), &packed)?;
            files.push(file);
            digests.push(format!("sha256:{digest}"));
        }
        let config = json!({
            "architecture": if consts::ARCH == "aarch64" { "arm64" } else { "amd64" },
            "os": "linux",
            "config": {
                "User": self.user,
                "Entrypoint": self.entrypoint,
                "Env": ["PATH=/usr/local/bin".to_owned(), format!("LD_LIBRARY_PATH={}", self.library_path)],
                "StopSignal": self.stop_signal,
            },
            "rootfs": {"type": "layers", "diff_ids": digests},
        });
        let manifest = json!([{"Config": "config.json", "RepoTags": [self.name], "Layers": files}]);
        append_file(&mut archive, Path::new("config.json"), config.to_string().as_bytes())?;
        append_file(&mut archive, Path::new("manifest.json"), manifest.to_string().as_bytes())?;
        Ok(archive.finish()?)
    }
}

fn with_libraries(path: &Path, library_path: &str) -> Result<Layer> {
    let mut layer = Layer::new();
    add(&mut layer, path, Entry::CopyOf(path.to_owned()));
    // ldd fails, and lists nothing, for a file that needs no library.
    let listing =
        Command::new("ldd").arg(path).env("LD_LIBRARY_PATH", library_path).output().context("cannot run ldd")?;
    for line in String::from_utf8_lossy(&listing.stdout).lines() {
        ensure!(!line.contains("not found"), "{} lacks a library: {}", path.display(), line.trim());
        let Some((names, _load_address)) = line.trim().rsplit_once(" (") else { continue };
        for library in names.split(" => ").map(Path::new).filter(|library| library.is_absolute()) {
            add(&mut layer, library, Entry::CopyOf(library.to_owned()));
        }
    }
    Ok(layer)
}

/// Pods mount a volume on `/tmp`, which would hide whatever comes from a checkout or a cache there.
fn in_image(path: &Path) -> PathBuf {
    path.strip_prefix("/tmp").map_or_else(|_| path.to_owned(), |rest| Path::new("/opt/tmp").join(rest))
}

/// Adds an entry and the folders that lead to it, those that a `..` leaves again included.
fn add(layer: &mut Layer, path: &Path, entry: Entry) {
    let mut place = PathBuf::new();
    for component in in_image(path).components() {
        if let Component::Normal(name) = component {
            place.push(name);
            layer.entry(place.clone()).or_insert(Entry::Folder);
        } else if component == Component::ParentDir {
            place.pop();
        }
    }
    layer.insert(place, entry);
}

fn pack(layer: &Layer) -> Result<Vec<u8>> {
    let mut archive = Builder::new(Vec::new());
    for (path, entry) in layer {
        match entry {
            Entry::Folder => archive.append_data(&mut header(EntryType::Directory, 0), path, &[][..])?,
            Entry::LinkTo(target) => archive.append_link(&mut header(EntryType::Symlink, 0), path, target)?,
            Entry::CopyOf(source) => {
                let contents = fs::read(source).with_context(|| format!("cannot read {}", source.display()))?;
                append_file(&mut archive, path, &contents)?;
            }
        }
    }
    Ok(archive.into_inner()?)
}

fn append_file(archive: &mut Builder<impl Write>, path: &Path, contents: &[u8]) -> Result<()> {
    Ok(archive.append_data(&mut header(EntryType::Regular, contents.len()), path, contents)?)
}

fn header(kind: EntryType, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size as u64);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    header
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_from_tmp_is_packed_where_no_volume_hides_it() {
        let program = tempfile::NamedTempFile::new_in("/tmp").unwrap();
        let image = Image::new("localhost/a:1", &["a"]).program("a", program.path()).unwrap();
        let layer = &image.layers[0];
        let Entry::LinkTo(target) = &layer[Path::new("usr/local/bin/a")] else { panic!("it is not on PATH") };
        assert!(matches!(layer[target.strip_prefix("/").unwrap()], Entry::CopyOf(_)));
        assert!(layer.keys().all(|path| !path.starts_with("tmp")), "{layer:?}");
    }
}
