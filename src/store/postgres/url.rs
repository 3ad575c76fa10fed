//! A PostgreSQL URL, completed from the `PG*` variables as libpq does.

use tokio_postgres::Config;

use crate::store::server::{Address, Host, Tls, Url};

/// Those that the client library reads. It has no use for the last five on a socket of ours.
const PASSED_ON: [&str; 10] = [
    "application_name",
    "options",
    "channel_binding",
    "connect_timeout",
    "sslnegotiation",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_count",
    "tcp_user_timeout",
];
const OWN: [&str; 4] = ["host", "port", "dbname", "target_session_attrs"];
const VARIABLES: [(&str, &str); 15] = [
    ("PGHOST", "host"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "user"),
    ("PGPASSWORD", "password"),
    ("PGOPTIONS", "options"),
    ("PGAPPNAME", "application_name"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    // The mode comes before the files, which it can rule out.
    ("PGSSLMODE", "sslmode"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
];
/// Ignoring these could mean another server, or less security, than libpq's.
const UNSUPPORTED_VARIABLES: [&str; 3] = ["PGSERVICE", "PGHOSTADDR", "PGREQUIRESSL"];
const SOCKET_DIRECTORY: &str = "/var/run/postgresql";

pub fn address(url: &str, port: u16, variable: impl Fn(&str) -> Option<String>) -> Result<Address, String> {
    let variable = |name| variable(name).filter(|value| !value.is_empty());
    if let Some(name) = UNSUPPORTED_VARIABLES.into_iter().find(|name| variable(name).is_some()) {
        return Err(format!(
            "{name} is set, which is not supported; unset it, and put its settings in the URL"
        ));
    }
    let mut url = Url::parse(url, &[&PASSED_ON[..], &OWN].concat())?;
    let has_tls_file = url.parameters.keys().any(|name| is_tls_file(name));
    for (name, parameter) in VARIABLES {
        let is_overruled = match parameter {
            "host" => !url.hosts.is_empty(),
            "dbname" => !url.path.is_empty(),
            "sslmode" => has_tls_file,
            _ => {
                is_tls_file(parameter) && url.parameters.get("sslmode").is_some_and(|mode| mode == "disable")
            }
        };
        if let Some(value) = variable(name).filter(|_| !is_overruled) {
            url.parameters.entry(parameter.into()).or_insert(value);
        }
    }
    if let Some(user) = variable("USER") {
        url.parameters.entry("user".into()).or_insert(user);
    }
    url.path = url.parameters.remove("dbname").unwrap_or(url.path);
    if url
        .parameters
        .get("target_session_attrs")
        .is_some_and(|wanted| !["any", "read-write", "primary"].contains(&&**wanted))
    {
        return Err(
            "its target_session_attrs must be any, read-write or primary, as only a primary takes writes"
                .into(),
        );
    }
    url.parameters.retain(|name, mode| name != "sslmode" || !["prefer", "allow"].contains(&&**mode));
    let tls = match url.tls()? {
        Tls::Off if !url.parameters.contains_key("sslmode") => Tls::Preferred,
        tls => tls,
    };
    let mut address = Address::new(hosts(&url, port), tls, url)?;
    address.connect_timeout = config(&address)?.get_connect_timeout().copied();
    Ok(address)
}

fn is_tls_file(parameter: &str) -> bool {
    matches!(parameter, "sslrootcert" | "sslcert" | "sslkey")
}

fn hosts(url: &Url, default_port: u16) -> Option<Vec<Host>> {
    let ports = url
        .parameters
        .get("port")
        .map(|ports| ports.split(',').map(|port| port.trim().parse().ok()).collect());
    let ports: Vec<u16> = ports.unwrap_or(Some(vec![default_port]))?;
    let names = match url.parameters.get("host") {
        Some(names) => names,
        // With no database either, this is more likely `postgres://$UNSET` than a local server.
        None if url.hosts.is_empty() && !url.path.is_empty() => SOCKET_DIRECTORY,
        None => return url.hosts(ports[0], true),
    };
    let port = |index| ports.get(if ports.len() == 1 { 0 } else { index }).copied();
    names.split(',').enumerate().map(|(index, name)| Host::new(name.trim(), port(index)?)).collect()
}

/// The client's settings, but for the password and TLS.
pub fn config(address: &Address) -> Result<Config, String> {
    let setting = |name: &&str| {
        let value = address.parameter(name)?.replace('\\', "\\\\").replace('\'', "\\'");
        Some(format!("{}='{value}' ", name.replace("_count", "_retries")))
    };
    let settings =
        "application_name=singleton ".to_owned() + &PASSED_ON.iter().filter_map(setting).collect::<String>();
    // The cause names the parameter, and not its value.
    let mut config = settings.parse::<Config>().map_err(|error| super::with_cause(&error))?;
    config.user(address.parameter("user").ok_or("it needs a user, as in postgres://USER@HOST/DATABASE")?);
    if !address.path.is_empty() {
        config.dbname(&address.path);
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str, variables: &[(&str, &str)]) -> Result<Address, String> {
        address(url, 5432, |name| {
            variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).into())
        })
    }

    #[test]
    fn the_url_comes_before_the_variables() {
        let variables = [("PGHOST", "b,::1"), ("PGPORT", "7"), ("PGDATABASE", "other"), ("PGUSER", "me")];
        for (url, hosts, database) in [
            ("postgres://", "b:7 [::1]:7", "other"),
            ("postgres://a,c:8/db", "a:7 c:8", "db"),
            ("postgres:///db?host=/cloudsql/p:r:i&port=9", "[/cloudsql/p:r:i]:9", "db"),
        ] {
            let address = parse(url, &variables).unwrap();
            let found: Vec<_> = address.hosts.iter().map(Host::to_string).collect();
            assert_eq!((found.join(" "), &*address.path), (hosts.into(), database));
        }
        assert_eq!(parse("postgres://me@/db", &[]).unwrap().hosts[0].name, SOCKET_DIRECTORY);
        assert!(parse("postgres://", &[("USER", "me")]).is_err_and(|cause| cause.contains("hosts")));
        assert!(
            parse("postgres://me@a", &[("PGSERVICE", "x")]).is_err_and(|cause| cause.contains("PGSERVICE"))
        );
    }

    #[test]
    fn tls_is_never_less_than_what_was_asked_for() {
        for (query, variable, tls) in [
            ("", ("", ""), Tls::Preferred),
            ("sslmode=prefer", ("PGSSLMODE", "disable"), Tls::Preferred),
            ("", ("PGSSLMODE", "verify-full"), Tls::Verified),
            ("", ("PGSSLROOTCERT", "ca"), Tls::Verified),
            ("sslrootcert=ca", ("PGSSLMODE", "disable"), Tls::Verified),
            ("sslmode=disable", ("PGSSLROOTCERT", "ca"), Tls::Off),
        ] {
            assert_eq!(
                parse(&format!("postgres://me@a?{query}"), &[variable]).unwrap().tls,
                tls,
                "{query} {variable:?}"
            );
        }
    }

    #[test]
    fn a_value_stays_one_value() {
        let config = config(&parse("postgres://me@a?options=x%5C'%20dbname='y", &[]).unwrap()).unwrap();
        assert_eq!((config.get_options(), config.get_dbname()), (Some("x\\' dbname='y"), None));
    }
}
