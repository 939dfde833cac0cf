//! The image files that rows name. Each file is checked before any load is sent, but is read in full only
//! when its request is sent. A data set with many images therefore needs memory only for their names.

use super::request::{Row, RowPrompt};
use crate::error::usage;
use crate::protocol::spec::data_url;
use anyhow::Result;
use imagesize::ImageType;
use serde_json::Value;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

const EXTENSIONS: [&str; 5] = ["jpg", "jpeg", "png", "gif", "webp"];
const LARGEST_FILE: u64 = 64 << 20;
/// The number of bytes that is enough to detect a file's type and to distinguish it from other files.
const HEAD_BYTES: u64 = 4096;

/// Whether the text names a local image file, and not a URL that the server can fetch.
pub fn is_file(text: &str) -> bool {
    let extension = Path::new(text).extension().unwrap_or_default();
    !text.contains("://") && EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

/// The folders that may hold a data set's images. The author of a row must not be able to upload any other
/// file.
#[derive(Default)]
pub struct Folders {
    /// The data set's folder. Relative image paths start here.
    start: PathBuf,
    /// The data set's folder and the `--image-dir` folders, with all symbolic links resolved.
    allowed: Vec<PathBuf>,
}

impl Folders {
    pub fn new(dataset: &Path, named: &[PathBuf]) -> Result<Self> {
        let start = dataset.parent().unwrap_or(Path::new("")).to_owned();
        let mut allowed = Vec::from_iter(Path::new(".").join(&start).canonicalize());
        for folder in named {
            let resolved = folder.canonicalize().ok().filter(|path| path.is_dir());
            allowed.push(resolved.ok_or_else(|| {
                usage!("--image-dir {} is not a folder; check the path", folder.display())
            })?);
        }
        Ok(Self { start, allowed })
    }
}

/// The size in bytes and the first bytes of each image file that the row names.
pub fn look_at(row: &mut Row, folders: &Folders) -> Result<Vec<(u64, Vec<u8>)>, String> {
    let files = names(row).map(|name| read(name, folders, HEAD_BYTES));
    files.map(|file| file.map(|file| (file.length, file.bytes))).collect()
}

/// Replaces each image file name in the row with a data URL of the file's content.
pub fn load(row: &mut Row, folders: &Folders) -> Result<(), String> {
    for name in names(row) {
        let file = read(name, folders, LARGEST_FILE)?;
        *name = data_url(file.media_type, &file.bytes);
    }
    Ok(())
}

pub fn names(row: &mut Row) -> impl Iterator<Item = &mut String> {
    let opening =
        if let RowPrompt::Messages(opening) = &mut row.prompt { &mut opening[..] } else { &mut [] };
    let messages =
        opening.iter_mut().chain(row.followups.iter_mut().flat_map(|it| &mut it.messages));
    let parts = messages.filter_map(|message| message.get_mut("content")?.as_array_mut()).flatten();
    parts.filter_map(|part| match part.pointer_mut("/image_url/url")? {
        Value::String(url) if is_file(url) => Some(url),
        _ => None,
    })
}

struct ImageFile {
    media_type: &'static str,
    length: u64,
    bytes: Vec<u8>,
}

/// Reads up to `max_bytes` bytes of an image file. A file that is not an image is refused, whatever the row names.
fn read(name: &str, folders: &Folders, max_bytes: u64) -> Result<ImageFile, String> {
    let named = folders.start.join(name);
    let shown = named.display();
    let unreadable = |error| {
        format!(
            "the image {shown} cannot be read ({error}); paths are relative to the data set's folder"
        )
    };
    let path = named.canonicalize().map_err(unreadable)?;
    if !folders.allowed.iter().any(|folder| path.starts_with(folder)) {
        return Err(format!(
            "the image {shown} is outside the data set's folder, at {}; to upload it, name its folder with --image-dir",
            path.display()
        ));
    }
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() || metadata.len() > LARGEST_FILE {
        return Err(format!(
            "the image {shown} is not a file of up to 64 MiB; fix or remove the row"
        ));
    }
    let mut bytes = Vec::new();
    File::open(&path)
        .and_then(|file| file.take(max_bytes).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    let media_type = match imagesize::image_type(&bytes) {
        Ok(ImageType::Jpeg) => "image/jpeg",
        Ok(ImageType::Png) => "image/png",
        Ok(ImageType::Gif) => "image/gif",
        Ok(ImageType::Webp) => "image/webp",
        _ => {
            return Err(format!(
                "{shown} is not a JPEG, PNG, GIF or WebP image; convert it, or remove the row"
            ));
        }
    };
    Ok(ImageFile { media_type, length: metadata.len(), bytes })
}
