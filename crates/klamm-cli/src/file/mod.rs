//! Letters and stored values as JSON Lines: written by `export` and `--json`, and read back by `redrive --from-file`.

mod bytes;
mod history;
mod line;
mod parse;
mod repair;
mod stored;

pub use self::bytes::compact;
pub use self::history::{differences, history, note};
pub use self::line::{Detail, Line, as_json, id, letter_id, origin, schema_id};
pub use self::parse::Content;
pub use self::repair::{encode, read_repairs};
pub use self::stored::{StoredRow, stored_line, stored_row};
