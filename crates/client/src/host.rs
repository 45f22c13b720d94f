//! The server's address.

use std::net::IpAddr;

use reqwest::Url;

use crate::Error;

/// Reads a URL or a bare host. A bare host gets `https`, unless it is this machine.
pub(crate) fn parse(host: &str) -> Result<Url, Error> {
    let invalid = |why: &str| Error::Invalid(format!("the host {why}; write it like http://127.0.0.1:8420"));
    let with_scheme = |scheme: &str| Url::parse(&format!("{scheme}{host}")).map_err(|_| invalid("is not a URL"));
    let url = match host.contains("://") {
        true => with_scheme("")?,
        false if is_loopback(&with_scheme("http://")?) => with_scheme("http://")?,
        false => with_scheme("https://")?,
    };
    if !matches!(url.scheme(), "http" | "https") {
        return Err(invalid("must be an http or https URL"));
    }
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
        return Err(invalid("must not hold a user, a password, a query or a fragment"));
    }
    Ok(url)
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(|host| {
        host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}

/// Each segment is escaped, so an id cannot lead to another route.
pub(crate) fn join(base: &Url, segments: &[&str]) -> Result<Url, Error> {
    if let Some(segment) = segments.iter().find(|segment| matches!(segment.trim(), "" | "." | "..")) {
        return Err(Error::Invalid(format!("{segment:?} is not an id or a name")));
    }
    let mut url = base.clone();
    url.path_segments_mut()
        .map_err(|()| Error::Invalid("the host cannot hold a path".into()))?
        .pop_if_empty()
        .push("api")
        .extend(segments);
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_host_is_https_unless_it_is_this_machine() {
        assert_eq!(parse("pay.example").unwrap().as_str(), "https://pay.example/");
        assert_eq!(parse("localhost:8420").unwrap().as_str(), "http://localhost:8420/");
        assert_eq!(parse("[::1]:8420").unwrap().as_str(), "http://[::1]:8420/");
        assert_eq!(parse("http://pay.example").unwrap().as_str(), "http://pay.example/");
    }

    #[test]
    fn a_bad_host_is_refused_without_being_repeated() {
        for host in ["", "ftp://pay.example", "https://user:secret@pay.example", "pay.example/?key=secret"] {
            assert!(!parse(host).unwrap_err().to_string().contains("secret"));
        }
    }

    #[test]
    fn an_id_stays_one_segment() {
        let base = parse("https://pay.example/prefix/").unwrap();
        assert_eq!(join(&base, &["execute", "a/../b?c"]).unwrap().path(), "/prefix/api/execute/a%2F..%2Fb%3Fc");
        assert!(join(&base, &["execute", ".."]).is_err());
    }
}
