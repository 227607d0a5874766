//! One running copy of the service, and a client for it.

use std::cell::RefCell;
use std::fs::{self, File};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use reqwest::{Client, Method, StatusCode};
use serde_json::{Value, json};
use tempfile::TempDir;
use test_support::{PATIENCE, Process, eventually, free_port};

pub struct Instance {
    address: String,
    client: Client,
    pub process: RefCell<Process>,
    pub directory: TempDir,
}

impl Instance {
    /// Starts in an empty directory, with `settings` for its whole environment.
    pub async fn start(settings: &[(&str, &str)]) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let directory = TempDir::new().unwrap();
        let errors = directory.path().join("errors");
        let mut command = Command::new(env!("CARGO_BIN_EXE_user-service"));
        command
            .env_clear()
            .envs(settings.iter().copied())
            .env("LISTEN", &address)
            .current_dir(&directory)
            .stdout(Stdio::null())
            .stderr(File::create(&errors).unwrap());
        let mut process = Process::spawn_with_scratch(&mut command, directory.path()).unwrap();

        let client = Client::builder()
            .no_proxy()
            .timeout(PATIENCE)
            .build()
            .unwrap();
        eventually("the service is ready", async || {
            let ended = process.exit_status();
            assert_eq!(ended, None, "{}", fs::read_to_string(&errors).unwrap());
            let Ok(response) = client.get(format!("http://{address}/ready")).send().await else {
                return false;
            };
            response.text().await.unwrap() == "ready\n"
        })
        .await;
        Self {
            address,
            client,
            process: process.into(),
            directory,
        }
    }

    /// The status, and the body as JSON or else as a string.
    pub async fn request(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> (StatusCode, Value) {
        self.try_request(method, path, body, PATIENCE)
            .await
            .unwrap()
    }

    /// The same for a client that hangs up after `patience`, and an instance that may die.
    pub async fn try_request(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
        patience: Duration,
    ) -> reqwest::Result<(StatusCode, Value)> {
        let mut request = self
            .client
            .request(method, format!("http://{}{path}", self.address));
        if let Some(body) = body {
            request = request.json(&body);
        }
        let response = request.timeout(patience).send().await?;
        let (status, text) = (response.status(), response.text().await?);
        Ok((
            status,
            serde_json::from_str(&text).unwrap_or(Value::String(text)),
        ))
    }

    pub async fn get(&self, path: &str) -> (StatusCode, Value) {
        self.request(Method::GET, path, None).await
    }

    /// The name of one user, or `None` for a 404.
    pub async fn name(&self, id: u64) -> Option<String> {
        match self.get(&format!("/users/{id}")).await {
            (StatusCode::OK, user) => Some(name_of(&user)),
            (StatusCode::NOT_FOUND, _) => None,
            other => panic!("unexpected {other:?}"),
        }
    }

    pub async fn names(&self, path: &str) -> Vec<String> {
        let (status, users) = self.get(path).await;
        assert_eq!(status, StatusCode::OK, "{users}");
        users.as_array().unwrap().iter().map(name_of).collect()
    }

    pub async fn create(&self, name: &str) -> u64 {
        let (status, user) = self.request(Method::POST, "/users", profile(name)).await;
        assert_eq!(status, StatusCode::CREATED, "{user}");
        user["id"].as_u64().unwrap()
    }

    pub async fn rename(&self, id: u64, name: &str) -> StatusCode {
        self.request(Method::PUT, &format!("/users/{id}"), profile(name))
            .await
            .0
    }

    pub async fn delete(&self, id: u64) -> StatusCode {
        self.request(Method::DELETE, &format!("/users/{id}"), None)
            .await
            .0
    }

    /// The value of one series on `/metrics`, which leaves out those still at zero.
    pub async fn metric(&self, series: &str) -> u64 {
        let (_, page) = self.get("/metrics").await;
        let mut lines = page.as_str().unwrap().lines();
        let value = lines.find_map(|line| line.strip_prefix(series));
        value.map_or(0, |value| value.trim().parse().unwrap())
    }

    pub async fn terminate(self) -> ExitStatus {
        let mut process = self.process.into_inner();
        process.signal("TERM");
        eventually("the service ends", async || process.exit_status().is_some()).await;
        process.exit_status().unwrap()
    }
}

fn profile(name: &str) -> Option<Value> {
    Some(json!({ "name": name, "email": "someone@example.com" }))
}

fn name_of(user: &Value) -> String {
    user["name"].as_str().unwrap().to_owned()
}
