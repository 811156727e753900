//! Where this user's Anabranch keeps what must outlast a process.

use std::io;
use std::path::PathBuf;

use crate::private;

/// The folder, which only its owner can enter.
pub(crate) fn state_folder() -> io::Result<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME")
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute());
    let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let folder = state
        .ok_or_else(|| io::Error::other("there is no home folder"))?
        .join("anabranch");
    // A folder that cannot be made is an error only for a caller that goes on to write there.
    if private::create_folder(&folder).is_ok() {
        private::restrict(&folder).map_err(|error| {
            io::Error::other(format!(
                "{} cannot be closed to other users: {error}",
                folder.display()
            ))
        })?;
    }
    Ok(folder)
}
