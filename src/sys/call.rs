//! Calls of the C library.

/// Makes a call of the C library, again if a signal interrupts it.
pub fn checked<T: Default + PartialOrd>(mut call: impl FnMut() -> T) -> std::io::Result<T> {
    loop {
        let result = call();
        if result >= T::default() {
            return Ok(result);
        }
        let error = std::io::Error::last_os_error();
        if error.kind() != std::io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
}
