//! Where this user's Anabranch keeps what must outlast a process.

use std::io;
use std::path::PathBuf;

pub(crate) fn state_folder() -> io::Result<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    Ok(state.ok_or_else(|| io::Error::other("there is no home folder"))?.join("anabranch"))
}
