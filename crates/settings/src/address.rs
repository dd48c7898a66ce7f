//! Parsing of `HOST:PORT` addresses.

/// Why an address is not a valid `HOST:PORT`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("address has no port: expected HOST:PORT")]
    MissingPort,
    #[error("port must be an integer between 0 and 65535")]
    InvalidPort,
}

/// Splits `HOST:PORT` at its last colon. The brackets around an IPv6 host are removed.
pub fn split_host_port(address: &str) -> Result<(&str, u16), AddressError> {
    let (host, port) = address.rsplit_once(':').ok_or(AddressError::MissingPort)?;
    let port = port.parse().or(Err(AddressError::InvalidPort))?;
    Ok((host.trim_matches(['[', ']']), port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_host_names_and_ip_addresses() {
        assert_eq!(split_host_port("db.example:6379"), Ok(("db.example", 6379)));
        assert_eq!(split_host_port("[::1]:7000"), Ok(("::1", 7000)));
        assert_eq!(split_host_port("::1:7000"), Ok(("::1", 7000)));
    }

    #[test]
    fn rejects_missing_or_invalid_port() {
        assert_eq!(split_host_port("db.example"), Err(AddressError::MissingPort));
        assert_eq!(split_host_port("db.example:65536"), Err(AddressError::InvalidPort));
    }
}
