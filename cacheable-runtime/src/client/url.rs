//! Reads a cache URL.
//!
//! No error quotes any part of it but the scheme: a password with an unescaped `/`, `?` or `#`
//! turns up in the host, the path or the query.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::{Host, Url, form_urlencoded};

use super::address::{Address, Login};
#[cfg(feature = "tls")]
use super::tls::Settings;
use crate::error::Error;

const SCHEMES: &str =
    "redis://, rediss://, redis+unix://, redis+sentinel://, redis+cluster://, memory:// or none://";
const ESCAPING: &str = "in a password, write `/`, `?`, `#` and `@` as %2F, %3F, %23 and %40";

pub(crate) enum Location {
    Nowhere,
    Memory,
    Redis(Box<RedisUrl>),
}

pub(crate) struct RedisUrl {
    pub(crate) servers: Servers,
    pub(crate) login: Option<Login>,
    pub(crate) database: u32,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<Settings>,
}

pub(crate) enum Servers {
    Single(Address),
    #[cfg(feature = "sentinel")]
    Sentinel {
        sentinels: Vec<Address>,
        master: String,
        login: Option<Login>,
    },
    #[cfg(feature = "cluster")]
    Cluster(Vec<Address>),
}

impl Location {
    pub(crate) fn parse(url: &str) -> Result<Self, Error> {
        let url = url.trim();
        let is_scheme = |text: &str| {
            text.chars()
                .all(|c| c.is_ascii_alphanumeric() || "+-".contains(c))
        };
        let (scheme, rest) = url
            .split_once(':')
            .filter(|(scheme, _)| is_scheme(scheme))
            .unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        // A socket's path may follow the colon directly.
        let is_path = scheme.ends_with("unix") && rest.starts_with('/');
        let Some(rest) = rest.strip_prefix("//").or(is_path.then_some(rest)) else {
            refuse_connection_string(url)?;
            return Err(without_scheme(url));
        };
        let (transport, servers) = match scheme.split_once('+').unwrap_or((&scheme, "")) {
            ("unix", "") => ("redis", "unix"),
            ("valkey", servers) => ("redis", servers),
            ("valkeys", servers) => ("rediss", servers),
            other => other,
        };
        let redis = match (transport, servers) {
            ("memory" | "none", "") if !matches!(rest, "" | "/") => {
                return Err(invalid(format_args!("nothing may follow `{scheme}://`")));
            }
            ("memory", "") => return Ok(Self::Memory),
            ("none", "") => return Ok(Self::Nowhere),
            ("rediss", _) if !cfg!(feature = "tls") => Err(needs_feature(&scheme, "tls")),
            #[cfg(unix)]
            ("redis", "unix") => Parts::split(rest, transport)?.unix(),
            ("redis" | "rediss", "") => Parts::split(rest, transport)?.single(),
            #[cfg(feature = "sentinel")]
            ("redis" | "rediss", "sentinel") => Parts::split(rest, transport)?.sentinel(),
            #[cfg(feature = "cluster")]
            ("redis" | "rediss", "cluster") => Parts::split(rest, transport)?.cluster(),
            ("redis" | "rediss", _) if matches!(servers, "sentinel" | "cluster") => {
                Err(needs_feature(&scheme, servers))
            }
            _ => Err(invalid(format_args!(
                "the scheme `{scheme}` is unknown; use {SCHEMES}"
            ))),
        };
        Ok(Self::Redis(Box::new(redis?)))
    }
}

/// A URL with its list of hosts taken out, since a URL parser knows of only one.
struct Parts<'a> {
    hosts: Vec<&'a str>,
    url: Url,
    parameters: Vec<(String, String)>,
}

impl<'a> Parts<'a> {
    fn split(rest: &'a str, transport: &str) -> Result<Self, Error> {
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (userinfo, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        refuse_connection_string(hosts)?;
        let url = Url::parse(&format!("{transport}://{userinfo}host{tail}")).map_err(invalid)?;
        if url
            .fragment()
            .is_some_and(|fragment| !fragment.eq_ignore_ascii_case("insecure"))
        {
            return Err(invalid(format_args!("it has a `#`; {ESCAPING}")));
        }
        let hosts = hosts.split(',').map(str::trim).collect();
        // Only web forms write a space as `+`. In a password or a path it is a plus.
        let query = url.query().unwrap_or_default().replace('+', "%2B");
        let parameters = form_urlencoded::parse(query.as_bytes())
            .into_owned()
            .collect();
        Ok(Self {
            hosts,
            url,
            parameters,
        })
    }

    fn single(mut self) -> Result<RedisUrl, Error> {
        let Ok([address]) = <[Address; 1]>::try_from(self.addresses(6379)?) else {
            return Err(invalid(
                "it lists several hosts; use redis+sentinel:// or redis+cluster://",
            ));
        };
        let path = self.url.path().to_owned();
        let database = self.database(&path)?;
        self.finish(Servers::Single(address), database)
    }

    #[cfg(unix)]
    fn unix(mut self) -> Result<RedisUrl, Error> {
        if !matches!(self.hosts[..], ["" | "localhost"]) || self.url.path().len() < 2 {
            return Err(invalid(
                "the socket needs an absolute path, as in redis+unix:///run/redis.sock",
            ));
        }
        let path = percent_decode_str(self.url.path())
            .decode_utf8()
            .map_err(invalid)?;
        let servers = Servers::Single(Address::Unix(path.as_ref().into()));
        let database = self.database("")?;
        let login = self.login_parameters("user", "pass");
        let url = self.finish(servers, database)?;
        Ok(RedisUrl {
            login: login.or(url.login),
            ..url
        })
    }

    #[cfg(feature = "sentinel")]
    fn sentinel(mut self) -> Result<RedisUrl, Error> {
        let sentinels = self.addresses(26379)?;
        let path = self.url.path().trim_matches('/').to_owned();
        let (master, number) = path.split_once('/').unwrap_or((&path, ""));
        if master.is_empty() || master.contains('@') {
            return Err(invalid(format_args!(
                "it needs the master's name, as in redis+sentinel://host:26379/mymaster; {ESCAPING}"
            )));
        }
        let master = percent_decode_str(master)
            .decode_utf8()
            .map_err(invalid)?
            .into_owned();
        let database = self.database(number)?;
        let login = self.login_parameters("sentinel_user", "sentinel_pass");
        self.finish(
            Servers::Sentinel {
                sentinels,
                master,
                login,
            },
            database,
        )
    }

    #[cfg(feature = "cluster")]
    fn cluster(mut self) -> Result<RedisUrl, Error> {
        let servers = Servers::Cluster(self.addresses(6379)?);
        let path = self.url.path().to_owned();
        let database = self.database(&path)?;
        self.finish(servers, database)
    }

    fn addresses(&self, default_port: u16) -> Result<Vec<Address>, Error> {
        let address = |host: &&str| {
            let bad = |cause: &dyn fmt::Display| invalid(format_args!("{cause}; {ESCAPING}"));
            let url = Url::parse(&format!("redis://{host}")).map_err(|cause| bad(&cause))?;
            let host = match url.host().ok_or_else(|| bad(&"it has no host"))? {
                Host::Ipv6(without_brackets) => without_brackets.to_string(),
                host => host.to_string(),
            };
            Ok(Address::Tcp(host, url.port().unwrap_or(default_port)))
        };
        self.hosts.iter().map(address).collect()
    }

    /// The number in the path, or in `?db=`.
    fn database(&mut self, path: &str) -> Result<u32, Error> {
        let number = |text: &str| {
            text.parse()
                .map_err(|_| invalid(format_args!("the database is not a number; {ESCAPING}")))
        };
        let in_path = Some(path.trim_matches('/'))
            .filter(|path| !path.is_empty())
            .map(number)
            .transpose()?;
        let in_query = self
            .parameter("db")
            .filter(|db| !db.is_empty())
            .as_deref()
            .map(number)
            .transpose()?;
        match (in_path, in_query) {
            (Some(one), Some(other)) if one != other => Err(invalid(
                "its path and its `db` name different databases; keep one",
            )),
            _ => Ok(in_path.or(in_query).unwrap_or(0)),
        }
    }

    #[cfg(feature = "tls")]
    fn tls(&mut self, servers: &Servers, verifies: bool) -> Settings {
        let mut path = |name| self.parameter(name).map(Into::into);
        Settings {
            ca: path("ca"),
            cert: path("cert"),
            key: path("key"),
            server_name: self.parameter("server_name"),
            seeds: servers.seeds().to_vec(),
            verifies,
        }
    }

    fn verifies(&mut self) -> Result<bool, Error> {
        let wanted = self
            .parameter("ssl_cert_reqs")
            .map(|wanted| wanted.to_ascii_lowercase());
        if wanted.is_some() && self.url.scheme() != "rediss" {
            tracing::warn!(
                "the cache URL has `ssl_cert_reqs`, but its connections are not encrypted; start it with rediss://"
            );
        }
        match wanted
            .as_deref()
            .map(|wanted| wanted.trim_start_matches("cert_"))
        {
            None | Some("required" | "optional") => Ok(self.url.fragment().is_none()),
            Some("none") => Ok(false),
            Some(_) => Err(invalid("`ssl_cert_reqs` is `required` or `none`")),
        }
    }

    fn parameter(&mut self, name: &str) -> Option<String> {
        let at = self.parameters.iter().position(|(key, _)| key == name)?;
        Some(self.parameters.remove(at).1)
    }

    #[cfg(any(unix, feature = "sentinel"))]
    fn login_parameters(&mut self, user: &str, password: &str) -> Option<Login> {
        let mut bytes = |name| self.parameter(name).unwrap_or_default().into_bytes();
        Login::new(bytes(user), bytes(password)).if_given()
    }

    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    fn finish(mut self, servers: Servers, database: u32) -> Result<RedisUrl, Error> {
        let verifies = self.verifies()?;
        #[cfg(feature = "tls")]
        let tls = (self.url.scheme() == "rediss").then(|| self.tls(&servers, verifies));
        // Other clients need these. This one speaks RESP2, and tries every address of a host.
        self.parameters
            .retain(|(name, _)| name != "protocol" && name != "family");
        if !self.parameters.is_empty() {
            return Err(invalid(format_args!(
                "it has an unknown parameter; all take `db`, rediss takes `ca`, `cert`, `key`, `server_name` and \
                 `ssl_cert_reqs`, redis+unix takes `user` and `pass`, and redis+sentinel takes `sentinel_user` and \
                 `sentinel_pass`; {ESCAPING}"
            )));
        }
        let decode = |text| percent_decode_str(text).collect();
        let login = Login::new(
            decode(self.url.username()),
            decode(self.url.password().unwrap_or("")),
        )
        .if_given();
        Ok(RedisUrl {
            servers,
            login,
            database,
            #[cfg(feature = "tls")]
            tls,
        })
    }
}

/// Its password would pass for one of several hosts, whose names are looked up and logged.
fn refuse_connection_string(text: &str) -> Result<(), Error> {
    let lower = text.to_ascii_lowercase();
    if lower.contains("password=") || lower.contains("ssl=") {
        return Err(invalid(format_args!(
            "it is a connection string, as Azure shows one; write `host:port,password=…,ssl=True` as \
             rediss://:password@host:port, or with redis:// for `ssl=False`; {ESCAPING}"
        )));
    }
    Ok(())
}

fn without_scheme(url: &str) -> Error {
    if url.is_empty() {
        invalid(format_args!("it is empty; start it with {SCHEMES}"))
    } else {
        invalid(format_args!(
            "it has no scheme; write `host:port` as redis://host:port, or start it with {SCHEMES}"
        ))
    }
}

fn invalid(cause: impl fmt::Display) -> Error {
    Error::config(format_args!("invalid cache URL: {cause}"))
}

fn needs_feature(scheme: &str, feature: &str) -> Error {
    invalid(format_args!(
        "`{scheme}://` needs the cargo feature `{feature}` of cacheable-runtime"
    ))
}

#[cfg(feature = "tls")]
impl Servers {
    /// The servers that name the others, if there are any.
    fn seeds(&self) -> &[Address] {
        match self {
            Self::Single(_) => &[],
            #[cfg(feature = "sentinel")]
            Self::Sentinel { sentinels, .. } => sentinels,
            #[cfg(feature = "cluster")]
            Self::Cluster(seeds) => seeds,
        }
    }
}
