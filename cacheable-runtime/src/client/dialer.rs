//! Opens a socket to one server and logs in.

use std::io;
use std::sync::{Arc, OnceLock};

use redis::{Cmd, InfoDict, Value, cmd, from_redis_value};
use tokio_util::codec::Framed;

use super::address::{Address, Login};
use super::fault::Fault;
use super::frames::Frames;
use super::lineage::{Lineage, Place};
use super::liveness::{Health, Liveness, Observation, Phase, Timeouts};
use super::moves::Moves;
use super::progress::{Observed, Progress};
use super::provider::Provider;
use super::runtimes::Runtimes;
use super::socket::{Socket, Transport, exchange, unreachable};
#[cfg(feature = "tls")]
use super::tls::Tls;
use crate::error::{Cause, Error};
use crate::runtime;

pub(crate) type OnRecovery = Arc<OnceLock<Box<dyn Fn() + Send + Sync>>>;

#[derive(Clone)]
pub(crate) enum Logins {
    Fixed(Option<Login>),
    Provided(Arc<Provider>),
}

/// How a server has refused `CLIENT SETNAME`, which it is then not sent again.
#[derive(PartialEq)]
pub(crate) enum NameRefusal {
    Error,
    /// twemproxy does this for any command that it lacks.
    ClosedTheConnection,
}

/// How to reach every server of one kind.
#[derive(Clone)]
pub(crate) struct Dialer {
    pub(crate) logins: Logins,
    /// Whether the server may have no use for the login, as a Sentinel given the master's.
    pub(crate) login_is_a_guess: bool,
    pub(crate) database: u32,
    /// What the connections are called in `CLIENT LIST`.
    pub(crate) name: &'static str,
    pub(crate) naming: Arc<OnceLock<NameRefusal>>,
    pub(crate) timeouts: Timeouts,
    pub(crate) moves: Moves,
    /// `None` for servers that hold no data.
    pub(crate) lineage: Option<Arc<Lineage>>,
    pub(crate) runtimes: Arc<Runtimes>,
    /// Succeeds only on a server that can do our work.
    pub(crate) probe: Cmd,
    /// Unused keys, to probe an address that may be a proxy's. They reach every server behind that.
    pub(crate) keys_of_backends: Vec<String>,
    /// What the log says when such a server is lost.
    pub(crate) loss: &'static str,
    /// Is called when such a server is back.
    pub(crate) on_recovery: OnRecovery,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<Tls>,
}

impl Dialer {
    /// It has no time limit, so the caller must watch `progress`.
    pub(super) async fn open(
        &self,
        address: &Address,
        progress: &Arc<Progress>,
    ) -> Result<Socket, Error> {
        let mut socket = self.open_unnamed(address, progress).await?;
        if self.naming.get().is_some() {
            return Ok(socket);
        }
        let set_name = cmd("CLIENT").arg("SETNAME").arg(self.name).take();
        // A server that is restarting closes a connection too, but not twice and then answers a third.
        for is_last in [false, true] {
            if let Ok(reply) = exchange(&mut socket, address, &set_name).await {
                match Fault::check(reply, address) {
                    Ok(_) => {}
                    Err(Fault::Outage(error)) => return Err(error),
                    Err(_) => _ = self.naming.set(NameRefusal::Error),
                }
                break;
            }
            socket = self.open_unnamed(address, progress).await?;
            if is_last {
                self.greet(&mut socket, address, &cmd("PING")).await?;
                _ = self.naming.set(NameRefusal::ClosedTheConnection);
            }
        }
        Ok(socket)
    }

    /// Asks the server who it is, for a connection that is to carry requests.
    pub(super) async fn identify(
        &self,
        socket: &mut Socket,
        address: &Address,
        lost: u32,
    ) -> Result<(), Error> {
        let Some(lineage) = &self.lineage else {
            return Ok(());
        };
        let reply = match self.is_behind_a_strict_proxy() {
            true => Value::Nil,
            false => self.greet(socket, address, &cmd("INFO")).await?,
        };
        let reply = match Fault::check(reply, address) {
            Err(Fault::Outage(error)) => return Err(error),
            reply => reply.map_err(Error::from),
        };
        let is_forbidden = reply
            .as_ref()
            .is_err_and(|error| error.cause() == Cause::Forbidden);
        let info = reply.ok().and_then(|info| from_redis_value(info).ok());
        let info: InfoDict = info.unwrap_or_else(|| InfoDict::new(""));
        if !is_forbidden && !info.contains_key(&"run_id") {
            lineage.note_silence();
        }
        lineage.note(Place::At(address.clone()), &info, lost);
        Ok(())
    }

    pub(super) fn probe(&self) -> Cmd {
        let may_be_proxy = self
            .lineage
            .as_ref()
            .is_some_and(|lineage| lineage.may_hide_servers());
        match may_be_proxy && !self.keys_of_backends.is_empty() {
            true => cmd("DEL").arg(&self.keys_of_backends).take(),
            false => self.probe.clone(),
        }
    }

    /// Whether a command that is not about keys would close the connection.
    pub(crate) fn is_behind_a_strict_proxy(&self) -> bool {
        self.naming.get() == Some(&NameRefusal::ClosedTheConnection)
    }

    async fn open_unnamed(
        &self,
        address: &Address,
        progress: &Arc<Progress>,
    ) -> Result<Socket, Error> {
        let transport = self
            .connect(address, progress)
            .await
            .map_err(|cause| unreachable(address, cause))?;
        let mut socket = Framed::new(transport, Frames::default());
        match &self.logins {
            Logins::Fixed(None) => {}
            Logins::Fixed(Some(login)) => self.log_in(&mut socket, address, login).await??,
            Logins::Provided(provider) => {
                self.log_in_through(&mut socket, address, provider).await?
            }
        }
        if self.database != 0 {
            let reply = self
                .greet(&mut socket, address, cmd("SELECT").arg(self.database))
                .await?;
            Fault::check(reply, address).map_err(|fault| Error::from(fault).into_outage())?;
        }
        Ok(socket)
    }

    /// Opens a socket and runs `commands` on it in turn. Only for the library's thread, as is `limited`.
    pub(crate) async fn open_and_call(
        &self,
        address: &Address,
        progress: &Arc<Progress>,
        commands: &[Cmd],
    ) -> Result<Socket, Error> {
        let opening = self.open(address, progress);
        let mut socket = self
            .limited_in(Phase::Connecting, address, progress, opening)
            .await?;
        for command in commands {
            let reply = self.limited(address, progress, self.greet(&mut socket, address, command));
            Fault::check(reply.await?, address)?;
        }
        Ok(socket)
    }

    /// Fails `work` once its socket has been silent for `timeout`.
    pub(crate) async fn limited<T>(
        &self,
        address: &Address,
        progress: &Progress,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.limited_in(Phase::Connected, address, progress, work)
            .await
    }

    async fn limited_in<T>(
        &self,
        phase: Phase,
        address: &Address,
        progress: &Progress,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut work = std::pin::pin!(work);
        let mut liveness = Liveness::default();
        loop {
            let elapsed = tokio::select! {
                biased;
                result = &mut work => return result,
                elapsed = self.timeouts.tick() => elapsed,
            };
            let sample = Observation {
                activity: progress.take(),
                was_polled: true,
                phase,
                command_bytes_in_flight: 0,
            };
            if liveness.judge(sample, false, elapsed, self.timeouts) == Health::ServerDown {
                return Err(self.timed_out(address, phase));
            }
        }
    }

    /// Changes when the connections' login is about to expire.
    #[inline]
    pub(crate) fn login_renewals(&self) -> u32 {
        match &self.logins {
            Logins::Fixed(_) => 0,
            Logins::Provided(provider) => provider.renewals(),
        }
    }

    /// Changes when all connections are to be replaced: for a new login, or since some may lead to a master that has gone.
    #[inline]
    pub(super) fn generation(&self) -> u32 {
        let changes = self.lineage.as_ref().map_or(0, |lineage| lineage.changes());
        self.login_renewals().wrapping_add(changes)
    }

    /// Adds what else could make a server close a new connection.
    pub(super) fn closed_at_once(&self, error: Error) -> Error {
        let hint = "if that port speaks TLS, use rediss://";
        #[cfg(feature = "tls")]
        let hint = self.tls.as_ref().map_or(hint, Tls::hint_if_closed);
        error.with_advice(hint)
    }

    pub(crate) fn recovered(&self) {
        if let Some(on_recovery) = self.on_recovery.get() {
            on_recovery();
        }
    }

    pub(super) fn timed_out(&self, address: &Address, phase: Phase) -> Error {
        let Timeouts { silence, connect } = self.timeouts;
        let is_login_awaited =
            matches!(&self.logins, Logins::Provided(provider) if provider.is_awaited());
        let cause = match (phase, connect) {
            (Phase::Connecting, _) if is_login_awaited => {
                format!(
                    "`credentials` has not answered within {:?}; if it is only slow, set `connect_timeout`",
                    connect.unwrap_or(silence)
                )
            }
            (Phase::Connected, _) => format!("no answer within {silence:?}"),
            (Phase::Connecting, None) => {
                format!(
                    "no answer within {silence:?} while connecting; if it is only slow, set `connect_timeout`"
                )
            }
            (Phase::Connecting, Some(limit)) => {
                format!("not connected within the `connect_timeout` of {limit:?}")
            }
        };
        #[cfg(feature = "tls")]
        if let Some(tls) = self
            .tls
            .as_ref()
            .filter(|_| phase == Phase::Connecting && !is_login_awaited)
        {
            return unreachable(address, format_args!("{cause}; {}", tls.hint_if_silent()));
        }
        unreachable(address, cause)
    }

    /// Sends one of a new connection's first commands.
    async fn greet(
        &self,
        socket: &mut Socket,
        address: &Address,
        command: &Cmd,
    ) -> Result<Value, Error> {
        exchange(socket, address, command)
            .await
            .map_err(|error| self.closed_at_once(error))
    }

    /// The inner error is the server's rejection.
    async fn log_in(
        &self,
        socket: &mut Socket,
        address: &Address,
        Login { user, password }: &Login,
    ) -> Result<Result<(), Error>, Error> {
        let reply = self
            .greet(socket, address, cmd("AUTH").arg(user).arg(password))
            .await?;
        let Some(rejection) = Fault::check(reply, address)
            .err()
            .filter(|_| !self.login_is_a_guess)
        else {
            return Ok(Ok(()));
        };
        let rejection = Error::from(rejection);
        if rejection.cause() == Cause::TooManyClients {
            return Err(rejection);
        }
        let fix = match self.logins {
            Logins::Provided(_) => "check what `credentials` returns",
            Logins::Fixed(_) if password.is_empty() => {
                "the URL has a user and no password; a password alone follows a colon, as in redis://:password@host"
            }
            Logins::Fixed(_) => "check the user and password in the URL",
        };
        Ok(Err(rejection.into_outage().with_advice(fix)))
    }

    /// The second try is for a password that has changed since it was given.
    async fn log_in_through(
        &self,
        socket: &mut Socket,
        address: &Address,
        provider: &Arc<Provider>,
    ) -> Result<(), Error> {
        let mut outcome = Ok(());
        for _ in 0..2 {
            let login = provider.login().await?;
            outcome = self.log_in(socket, address, &login).await?;
            if !self.login_is_a_guess {
                provider.note_outcome(&login, outcome.is_ok());
            }
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn connect(
        &self,
        address: &Address,
        progress: &Arc<Progress>,
    ) -> io::Result<Box<dyn Transport>> {
        match address {
            Address::Tcp(host, port) => {
                let stream = runtime::connect(host, *port, || progress.note_step()).await?;
                let stream = Observed::new(stream, progress);
                #[cfg(feature = "tls")]
                if let Some(tls) = &self.tls {
                    return Ok(Box::new(tls.connect(host, stream).await?));
                }
                Ok(Box::new(stream))
            }
            #[cfg(unix)]
            Address::Unix(path) => {
                let stream = tokio::net::UnixStream::connect(path).await?;
                Ok(Box::new(Observed::new(stream, progress)))
            }
        }
    }
}
