//! Random requests to two cached instances, whose answers must be those of an uncached one.
//!
//! Each client writes one user, and judges only what an answer says of that user. All clients read everything, so loads race
//! with every write. A client whose writes have all returned must be given the uncached answer at once. Once it has hung up on one,
//! or lost an instance under it, that answer need only come in the end, which is far sooner than any entry's `ttl`.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use test_support::{PATIENCE, Relay, Server, Shape, eventually};

use crate::instance::Instance;
use crate::mariadb::MariaDb;

const CLIENTS: u64 = 10;
const STEPS: u64 = 300;

/// Of the link to the database. It leaves time for a hang-up or a read between a commit and its reply.
const ROUND_TRIP_MILLIS: u64 = 4;

struct Service {
    cached: RefCell<[Rc<Instance>; 2]>,
    uncached: Instance,
    /// It takes the place of the one that is killed.
    spare: Cell<Option<Rc<Instance>>>,
    exact_reads: Cell<u64>,
    broken_writes: Cell<u64>,
}

struct Client<'s> {
    service: &'s Service,
    number: u64,
    random: Rng,
    /// The last id that its user has had.
    id: u64,
    has_broken_write: bool,
}

#[tokio::test]
async fn no_answer_is_older_than_the_promises_allow() {
    let (database, redis) = (MariaDb::start().await, Server::start());
    let link = Relay::start(database.port, Shape::slow(ROUND_TRIP_MILLIS));
    let slow_url = format!("mysql://root@127.0.0.1:{}/service", link.port());
    let start = async |database: &str, cache: &str| {
        Instance::start(&[("DATABASE_URL", database), ("CACHEABLE_URL", cache)]).await
    };
    let start_cached = async || Rc::new(start(&slow_url, &redis.url()).await);
    let service = Service {
        uncached: start(&database.url(), "none://").await,
        cached: RefCell::new([start_cached().await, start_cached().await]),
        spare: Some(start_cached().await).into(),
        exact_reads: Cell::default(),
        broken_writes: Cell::default(),
    };
    join_all((0..CLIENTS).map(|number| Client::new(&service, number).work())).await;

    assert!(service.spare.take().is_none(), "an instance was killed");
    let survivor = service.cached.borrow()[1].clone();
    for template in ["posts:all", "named:<name>", "contacts:<ids:hash>"] {
        let hits = format!(r#"cacheable_hits_total{{template="{template}",source="shared"}}"#);
        assert!(survivor.metric(&hits).await > 0, "{template} has never hit");
    }
    assert!(service.exact_reads.get() > STEPS && service.broken_writes.get() > 0);
}

impl<'s> Client<'s> {
    fn new(service: &'s Service, number: u64) -> Self {
        Self {
            service,
            number,
            random: Rng::with_seed(number),
            id: 0,
            has_broken_write: false,
        }
    }

    async fn work(mut self) {
        for step in 0..STEPS {
            if self.random.u8(..8) == 0 {
                self.write(step).await;
                self.check_all().await;
            } else {
                let number = self.random.u64(..CLIENTS);
                let id = self.random.u64(1..3 * CLIENTS);
                let paths = paths(number, id);
                let path = self.random.choice(&paths).unwrap();
                _ = self
                    .instance()
                    .try_request(Method::GET, path, None, PATIENCE)
                    .await;
            }
        }
        self.check_all().await;
    }

    async fn write(&mut self, step: u64) {
        let exists = self.find_id().await;
        let id = self.id;
        let name = self.random.choice(names(self.number)).unwrap();
        let email = format!("{step}@example.com");
        let profile = json!({ "name": name, "email": email });
        let (method, path, body) = match self.random.u8(..10) {
            _ if !exists => (Method::POST, "/users".to_owned(), profile),
            0 => (Method::DELETE, format!("/users/{id}"), Value::Null),
            1..3 => (
                Method::POST,
                format!("/users/{id}/posts"),
                json!(step.to_string()),
            ),
            3..5 => (Method::PUT, format!("/users/{id}"), profile),
            _ => (Method::PUT, format!("/names/{name}/email"), json!(email)),
        };
        let patience = match self.number % 2 {
            0 => PATIENCE,
            _ => Duration::from_micros(self.random.u64(..6000 * ROUND_TRIP_MILLIS)),
        };
        let instance = self.instance();
        let request = instance.try_request(method, &path, Some(body), patience);
        let may_kill = step > STEPS / 2 && path.ends_with("/email");
        let delay = Duration::from_micros(self.random.u64(..3000 * ROUND_TRIP_MILLIS));
        let kill = async {
            if let Some(spare) = may_kill.then(|| self.service.spare.take()).flatten() {
                tokio::time::sleep(delay).await;
                instance.process.borrow_mut().kill();
                let mut cached = self.service.cached.borrow_mut();
                let place = usize::from(Rc::ptr_eq(&cached[1], &instance));
                cached[place] = spare;
            }
        };
        match tokio::join!(request, kill).0 {
            Ok((status, text)) => assert!(!status.is_server_error(), "{path}: {text}"),
            Err(_) => {
                self.has_broken_write = true;
                self.service.broken_writes.update(|count| count + 1);
            }
        }
    }

    /// Returns whether its user exists.
    async fn find_id(&mut self) -> bool {
        let (_, users) = self.own_part(self.service.uncached.get("/users").await);
        let id = users[0]["id"].as_u64();
        self.id = id.unwrap_or(self.id);
        id.is_some()
    }

    async fn check_all(&mut self) {
        self.find_id().await;
        for path in paths(self.number, self.id) {
            let instance = self.instance();
            // `None` if the instance is dead.
            let answers = async || {
                let cached = instance
                    .try_request(Method::GET, &path, None, PATIENCE)
                    .await
                    .ok()?;
                Some(
                    [cached, self.service.uncached.get(&path).await]
                        .map(|answer| self.own_part(answer)),
                )
            };
            if self.has_broken_write {
                let what = format!("{path} is as the database has it");
                eventually(&what, async || {
                    answers()
                        .await
                        .is_none_or(|[cached, truth]| cached == truth)
                })
                .await;
            } else if let Some([cached, truth]) = answers().await {
                assert_eq!(cached, truth, "{path}");
                self.service.exact_reads.update(|count| count + 1);
            }
        }
    }

    /// Of a list or a page, the rows that have its user's name.
    fn own_part(&self, (status, body): (StatusCode, Value)) -> (StatusCode, Value) {
        let is_own = |row: &Value| row.to_string().contains(&format!("-{}-", self.number));
        let rows = match body {
            Value::Array(rows) => rows,
            Value::String(page) => page.lines().map(Value::from).collect(),
            one => vec![one],
        };
        (status, rows.into_iter().filter(is_own).collect())
    }

    fn instance(&mut self) -> Rc<Instance> {
        self.service.cached.borrow()[self.random.usize(..2)].clone()
    }
}

/// Those that the user of this client can have. The last two are one name to the database.
fn names(client: u64) -> [String; 3] {
    ["Ada", "Grace", "GRACE"].map(|name| format!("{name}-{client}-"))
}

/// All that can show the user of this client, if it has this id.
fn paths(client: u64, id: u64) -> Vec<String> {
    let lists = [
        "/users".to_owned(),
        "/posts".to_owned(),
        format!("/users/{id}"),
        format!("/users?ids={id},{}", id + 1),
        format!("/contacts/{id},1"),
    ];
    let by_name = names(client).map(|name| format!("/names/{name}"));
    lists.into_iter().chain(by_name).collect()
}
