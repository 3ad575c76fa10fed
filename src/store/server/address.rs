//! A store's URL, taken apart. No message repeats any of it, because any part may be a misplaced password.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use percent_encoding::percent_decode_str;

const MAX_HOSTS: usize = 16;
const COMMON_PARAMETERS: &[&str] =
    &["user", "password", "password_file", "sslmode", "sslrootcert", "sslcert", "sslkey"];
const TLS_FILES: [&str; 3] = ["sslrootcert", "sslcert", "sslkey"];
const ESCAPING: &str = "write @, & and % in a password as %40, %26 and %25";

/// `SCHEME://[USER[:PASSWORD]@]HOST[:PORT][,HOST[:PORT]...][/PATH][?NAME=VALUE&...]`
pub struct Address {
    pub hosts: Vec<Host>,
    /// Without slashes at its ends.
    pub path: String,
    pub tls: Tls,
    /// For each host, if the URL sets it.
    pub connect_timeout: Option<Duration>,
    /// The user and the password are here too.
    parameters: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tls {
    Off,
    /// If the server offers it, and whatever its certificate. Only PostgreSQL can tell.
    #[cfg(feature = "postgres")]
    Preferred,
    Verified,
}

/// A URL that is split and decoded, but not yet judged.
pub struct Url {
    pub scheme: String,
    /// As they were written, with commas between them.
    pub hosts: String,
    pub path: String,
    pub parameters: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// With a leading slash, the directory of a Unix socket.
    pub name: String,
    pub port: u16,
}

impl Url {
    /// `extras` are the parameters that only this store takes.
    pub fn parse(url: &str, extras: &[&str]) -> Result<Self, String> {
        let (scheme, rest) = url.trim().split_once("://").ok_or("it has no scheme")?;
        // People leave passwords unescaped, so everything up to the last @ is taken for one.
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let has_parameter = |name| ['?', '&'].iter().any(|sign| login.contains(&format!("{sign}{name}=")));
        if user.contains(['/', '?']) || COMMON_PARAMETERS.iter().chain(extras).any(has_parameter) {
            return Err("it has an @ after the host; write that as %40".into());
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));

        let mut parameters = BTreeMap::new();
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        for (name, value) in [("user", user), ("password", password)].into_iter().chain(pairs) {
            if !COMMON_PARAMETERS.contains(&name) && !extras.contains(&name) {
                let known = [COMMON_PARAMETERS, extras].concat().join(", ");
                return Err(format!("it has a parameter other than {known}"));
            }
            if !value.is_empty() && parameters.insert(name.to_owned(), decode(value)?).is_some() {
                return Err(format!("it gives {name} twice"));
            }
        }
        Ok(Self {
            scheme: scheme.into(),
            hosts: hosts.into(),
            path: decode(path.trim_matches('/'))?,
            parameters,
        })
    }

    /// The hosts, as `HOST[:PORT]`. With `takes_sockets`, also as escaped directories.
    pub fn hosts(&self, default_port: u16, takes_sockets: bool) -> Option<Vec<Host>> {
        let host = |text: &str| {
            Host::parse(text.trim(), default_port).filter(|host| takes_sockets || !host.is_socket())
        };
        self.hosts.split(',').map(host).collect()
    }

    pub fn tls(&self) -> Result<Tls, String> {
        let has_file = TLS_FILES.iter().any(|name| self.parameters.contains_key(*name));
        let is_implied = has_file || self.scheme.eq_ignore_ascii_case("rediss");
        match self.parameters.get("sslmode").map(String::as_str) {
            Some("disable") if is_implied => Err("it asks for TLS and has sslmode=disable; drop one".into()),
            None if is_implied => Ok(Tls::Verified),
            Some("require" | "verify-ca" | "verify-full") => Ok(Tls::Verified),
            None | Some("disable") => Ok(Tls::Off),
            Some(_) => Err("its sslmode must be verify-full, require or disable".into()),
        }
    }
}

impl Address {
    /// `extras` are the parameters that only this store takes.
    pub fn parse(url: &str, default_port: u16, extras: &[&str]) -> Result<Self, String> {
        let url = Url::parse(url, extras)?;
        Self::new(url.hosts(default_port, false), url.tls()?, url)
    }

    /// `hosts` is `None` if one of them is malformed.
    pub fn new(
        hosts: Option<Vec<Host>>,
        tls: Tls,
        Url { path, parameters, .. }: Url,
    ) -> Result<Self, String> {
        let hosts = hosts.filter(|hosts| (1..=MAX_HOSTS).contains(&hosts.len()));
        let hosts = hosts.ok_or(format!("it needs 1 to {MAX_HOSTS} hosts, as HOST:PORT or [IPV6]:PORT"))?;
        Ok(Self { hosts, path, tls, connect_timeout: None, parameters })
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    /// A file is read anew each time, so that the password can be rotated.
    pub fn password(&self) -> Result<Option<String>, String> {
        let Some(file) = self.parameter("password_file") else {
            return Ok(self.parameter("password").map(Into::into));
        };
        let text = std::fs::read_to_string(file).map_err(|error| format!("password_file: {error}"))?;
        Ok(Some(text.trim_end_matches(['\r', '\n']).into()))
    }

    /// The user and the password, for a server that takes both or neither.
    #[cfg(any(feature = "etcd", feature = "zookeeper"))]
    pub fn login(&self) -> Result<Option<(&str, String)>, String> {
        match (self.parameter("user"), self.password()?) {
            (Some(user), Some(password)) => Ok(Some((user, password))),
            (None, None) => Ok(None),
            _ => Err("give both a user and a password, or neither".into()),
        }
    }

    /// Where the records are, in a server whose keys are paths.
    #[cfg(any(feature = "etcd", feature = "zookeeper"))]
    pub fn root(&self) -> String {
        format!("/{}/singleton/v1", self.path).replacen("//", "/", 1)
    }
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| format!("it has an escape that is not UTF-8; {ESCAPING}"))
}

impl Host {
    fn parse(text: &str, default_port: u16) -> Option<Self> {
        let (name, port) = match text.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']')?,
            None => text.split_at(text.find(':').unwrap_or(text.len())),
        };
        let port = if port.is_empty() { default_port } else { port.strip_prefix(':')?.parse().ok()? };
        Self::new(&decode(name).ok()?, port)
    }

    pub fn new(name: &str, port: u16) -> Option<Self> {
        let host = Self { name: name.into(), port };
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || ".-_:".contains(c);
        (!name.is_empty() && (host.is_socket() || name.chars().all(is_allowed)) && port != 0).then_some(host)
    }

    pub fn is_socket(&self) -> bool {
        self.name.starts_with('/')
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port } = self;
        if name.contains(':') {
            write!(formatter, "[{name}]:{port}")
        } else {
            write!(formatter, "{name}:{port}")
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(url: &str) -> Result<Address, String> {
        Address::parse(url, 7, &[])
    }

    #[test]
    fn reads_every_part() {
        let address = parse(" x://me:a%2Fb@one,[::1]:8, two:9/a/b/?sslmode=require&\n").unwrap();
        let hosts: Vec<_> = address.hosts.iter().map(Host::to_string).collect();
        assert_eq!(hosts, ["one:7", "[::1]:8", "two:9"]);
        assert_eq!((address.parameter("user"), address.password()), (Some("me"), Ok(Some("a/b".into()))));
        assert_eq!((address.path.as_str(), address.tls), ("a/b", Tls::Verified));
        let modes = ["rediss://a", "x://a?sslrootcert=b", "x://a"].map(|url| parse(url).unwrap().tls);
        assert_eq!(modes, [Tls::Verified, Tls::Verified, Tls::Off]);
    }

    #[test]
    fn names_what_is_wrong_without_repeating_it() {
        for (url, cause) in [
            ("x://", "hosts"),
            ("x://me:secret", "hosts"),
            ("x://a:0", "hosts"),
            ("x://::1", "hosts"),
            ("x://a:1/db?password=my@secret", "%40"),
            ("x://a?password=my&secret", "a parameter other than"),
            ("x://me:secret%ff@a", "UTF-8"),
            ("x://me:secret@a?password=secret", "password twice"),
            ("x://a?sslmode=secret", "require or disable"),
            ("rediss://a?sslmode=disable", "drop one"),
        ] {
            let message = parse(url).err().expect(url);
            assert!(message.contains(cause) && !message.contains("secret"), "{url}: {message}");
        }
    }

    proptest! {
        #[test]
        fn a_password_needs_no_escaping_but_for_percent(password in "[a-c@:/?#&=, é]{1,12}") {
            let address = parse(&format!("x://me:{password}@host/db")).unwrap();
            prop_assert_eq!(address.password(), Ok(Some(password)));
            prop_assert_eq!(address.hosts[0].to_string(), "host:7");
        }
    }
}
