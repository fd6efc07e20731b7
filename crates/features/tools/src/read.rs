//! `read`: a window of a text file, or a whole image.

use std::io::{self, BufRead, BufReader, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;
use xr_agent_loop::{Output, Tool};
use xr_gate::{Fault, OpenFile, Scope};
use xr_protocol::{Image, Size};

use crate::{MOST_RESULT_BYTES, plural, schema, shorten};

const MOST_LINES: usize = 2_000;
const LONGEST_LINE: usize = 2_000;
/// How far past the cut a line is read, so that a secret which straddles it is still masked.
const MASKING_MARGIN: usize = 1_000;
/// Base64 brings this to the 5 MB that providers take.
const LARGEST_IMAGE: u64 = 3_750_000;

const CUT_SHORT: &str = "Lines that end in … are cut short.";
const NOT_UTF_8: &str = "The file is not UTF-8. \u{fffd} stands for a byte that you cannot type, so edit around it.";

pub fn tool() -> Tool {
    let description = "Read a text file or an image. offset is the first line, from 1; limit is a number of lines.";
    let arguments = [("path", "string"), ("offset", "integer"), ("limit", "integer")];
    Tool::new("read", description, schema(1, &arguments), read).looking_only()
}

#[derive(Deserialize)]
struct Arguments {
    #[serde(alias = "file_path")]
    path: String,
    offset: Option<usize>,
    limit: Option<usize>,
}

async fn read(scope: Scope, Arguments { path, offset, limit }: Arguments) -> Result<Output, Fault> {
    let masker = scope.clone();
    let (first, limit) = (offset.unwrap_or(1).max(1), limit.unwrap_or(MOST_LINES).clamp(1, MOST_LINES));
    scope
        .read(&path, move |OpenFile { file, length }| {
            let mut file = BufReader::new(file);
            if Image::media_type_of(file.fill_buf()?).is_some() {
                return image(file, length).map(|image| Output { images: vec![image], ..Output::text("An image.") });
            }
            let start = file.fill_buf()?;
            if start.contains(&0) && encoding_rs::Encoding::for_bom(start).is_none() {
                return Ok(Output::text(format!("A binary file of {}. Use a command to inspect it.", Size(length))));
            }
            let text = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(file));
            window(text, first, limit, |line| masker.mask(line))
        })
        .await
}

/// Reads a PNG, JPEG, GIF or WebP file of `length` bytes.
pub fn image(file: impl Read, length: u64) -> io::Result<Image> {
    if length > LARGEST_IMAGE {
        return Err(io::Error::other(format!("an image may be at most {}; scale it down", Size(LARGEST_IMAGE))));
    }
    let mut bytes = Vec::new();
    file.take(LARGEST_IMAGE).read_to_end(&mut bytes)?;
    let media_type =
        Image::media_type_of(&bytes).ok_or_else(|| io::Error::other("it is not a PNG, JPEG, GIF or WebP"))?;
    Ok(Image { media_type: media_type.to_owned(), base64: BASE64_STANDARD.encode(bytes) })
}

fn window(mut text: impl BufRead, first: usize, limit: usize, mask: impl Fn(&str) -> String) -> io::Result<Output> {
    let mut passed = 0;
    while passed + 1 < first && text.skip_until(b'\n')? > 0 {
        passed += 1;
    }
    let (mut output, mut shown, mut line) = (Output::default(), 0, Vec::new());
    while shown < limit && output.text.len() < MOST_RESULT_BYTES {
        line.clear();
        if text.by_ref().take((LONGEST_LINE + MASKING_MARGIN) as u64).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        if !line.ends_with(b"\n") {
            text.skip_until(b'\n')?;
        }
        if str::from_utf8(&line).is_err_and(|error| error.error_len().is_some())
            && !output.notes.iter().any(|note| note == NOT_UTF_8)
        {
            output.notes.push(NOT_UTF_8.to_owned());
        }
        let whole = mask(String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']));
        if whole.len() > LONGEST_LINE && !output.notes.iter().any(|note| note == CUT_SHORT) {
            output.notes.push(CUT_SHORT.to_owned());
        }
        output.text.extend([&shorten(&whole, LONGEST_LINE), "\n"]);
        shown += 1;
    }
    if shown == 0 {
        output.text =
            if passed == 0 { "(empty file)".to_owned() } else { format!("It has only {}.", plural(passed, "line")) };
    } else if !text.fill_buf()?.is_empty() {
        output.notes.push(format!("Lines {first} to {}. Go on with offset {}.", passed + shown, first + shown));
    }
    Ok(output)
}
