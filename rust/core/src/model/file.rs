//! The model file: versioned JSON, which holds only data and no code.

use std::io::{Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::validate::add_error_context;
use super::{Model, View, XmlLayout};
use crate::error::require;
use crate::{Error, Result};

/// The format version that this release writes. Each version only adds fields, so all earlier ones
/// are read.
pub const FORMAT_VERSION: u32 = 4;

const MAX_FILE_BYTES: usize = 64 << 20;

/// Returns `bytes` without the byte-order mark that Windows editors prepend. Fails if there are
/// more than [`MAX_FILE_BYTES`].
pub(crate) fn check_size_and_strip_bom(bytes: &[u8]) -> Result<&[u8]> {
    let max_megabytes = MAX_FILE_BYTES >> 20;
    require!(bytes.len() <= MAX_FILE_BYTES, Model, "a model file holds at most {max_megabytes} MB");
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
}

/// The top-level object of a model file.
#[derive(Serialize, Deserialize)]
struct Document<M> {
    cascado_format: Option<u32>,
    model: Option<M>,
}

/// Parses `json` as a model or as a part of one, without validating it.
pub fn parse_json<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    serde_json::from_slice(json)
        .map_err(|error| Error::Model(format!("damaged, or not a cascado model: {error}")))
}

impl Model {
    /// Parses and validates `json`, the contents of a model file.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        let json = check_size_and_strip_bom(json)?;
        let document = parse_json::<Document<Self>>(json);
        let version = match &document {
            Ok(document) => document.cascado_format,
            // A newer file may hold fields that are unknown here.
            Err(_) => parse_json::<Document<serde::de::IgnoredAny>>(json)?.cascado_format,
        };
        let missing_field_error =
            |field| Error::Model(format!("not a cascado model: it has no `{field}`"));
        let version = version.ok_or_else(|| missing_field_error("cascado_format"))?;
        require!(
            (1..=FORMAT_VERSION).contains(&version),
            Model,
            "the file has format version {version}, but this cascado reads 1 to {FORMAT_VERSION}"
        );
        let model = document?.model.ok_or_else(|| missing_field_error("model"))?;
        model.validate()?;
        Ok(model)
    }

    /// Returns the contents of a model file in the current format. The model is not validated.
    pub fn to_json(&self) -> String {
        let document = Document { cascado_format: Some(FORMAT_VERSION), model: Some(self) };
        serde_json::to_string(&document).expect("all keys are strings") + "\n"
    }

    /// Reads the model file or OpenCV cascade at `path`. A cascade's label is the file's stem.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| {
                let limit = MAX_FILE_BYTES as u64 + 1;
                bytes.reserve(file.metadata()?.len().min(limit) as usize);
                file.take(limit).read_to_end(&mut bytes)
            })
            .map_err(|source| Error::Io { path: path.into(), source })?;
        add_error_context(path.display(), Self::from_file_contents(&bytes, path))
    }

    /// Parses `bytes` as [`Self::load`] does a file at `path`, which is not opened.
    pub fn from_file_contents(bytes: &[u8], path: &Path) -> Result<Self> {
        let contents = check_size_and_strip_bom(bytes)?;
        match contents.trim_ascii_start() {
            [b'{', ..] => Self::from_json(contents),
            trimmed if matches!(trimmed, [b'<' | 0x1f, ..]) || has_xml_extension(path) => {
                Self::from_xml(contents, &path.file_stem().unwrap_or_default().to_string_lossy())
            }
            _ => Self::from_json(contents),
        }
    }

    /// Writes a model file to `path`, or an OpenCV cascade if it ends in `.xml`. The write is
    /// atomic: an existing file survives a crash or a full disk.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.validate()?;
        let contents = match has_xml_extension(path) {
            true => add_error_context(path.display(), self.to_xml(XmlLayout::New))?,
            false => self.to_json(),
        };
        write_atomically(path, contents.as_bytes())
    }
}

fn has_xml_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("xml"))
}

impl View {
    /// Parses and validates one element of a model's `views`.
    pub fn from_json(json: &[u8]) -> Result<Self> {
        let view: Self = parse_json(json)?;
        view.validate()?;
        Ok(view)
    }
}

/// Atomically replaces the file at `path` with `contents`. An error names `path`.
fn write_atomically(path: &Path, contents: &[u8]) -> Result<()> {
    write_and_rename(path, contents).map_err(|source| Error::Io { path: path.into(), source })
}

/// Writes `contents` to a temporary file in the directory of `path`, and renames it to `path`. An
/// existing file's permissions are preserved.
fn write_and_rename(path: &Path, contents: &[u8]) -> std::io::Result<()> {
    // Resolve symbolic links, so that the target is replaced and not the link.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let existing = path.metadata().ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return Err(std::io::Error::other("exists and is not a regular file"));
    }
    // `create_new` gives the default permissions, whereas tempfile's are owner-only.
    let mut temporary_file = tempfile::Builder::new()
        .make_in(path.parent().unwrap_or(&path), |name| std::fs::File::create_new(name))?;
    if let Some(existing) = existing {
        // Fail on a write-protected file, which a rename would replace regardless.
        std::fs::File::options().write(true).open(&path)?;
        temporary_file.as_file().set_permissions(existing.permissions())?;
    }
    temporary_file.as_file_mut().write_all(contents)?;
    temporary_file.as_file().sync_all()?;
    temporary_file.persist(&path)?;
    Ok(())
}
