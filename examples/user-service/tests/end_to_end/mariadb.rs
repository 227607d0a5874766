//! A MariaDB of the test's own, which counts the queries that reach it.

use std::fs::{self, File};
use std::process::Command;

use sqlx::{Connection, MySqlConnection, Row};
use tempfile::TempDir;
use test_support::{Process, eventually, free_port};

pub struct MariaDb {
    pub port: u16,
    admin: MySqlConnection,
    selects_taken: u64,
    _process: Process,
    _directory: TempDir,
}

impl MariaDb {
    pub async fn start() -> Self {
        let (port, directory) = (free_port(), TempDir::new().unwrap());
        let log = directory.path().join("server.log");
        let mut command = Command::new("mariadbd");
        // Without accounts the server needs no system tables, which take seconds to install.
        command
            .args(["--no-defaults", "--skip-grant-tables", "--user=root"])
            .args([
                "--bind-address=127.0.0.1",
                &format!("--port={port}"),
                "--socket=socket",
            ])
            .args([
                "--innodb-log-file-size=4M",
                "--innodb-flush-log-at-trx-commit=0",
            ])
            .arg(format!("--datadir={}", directory.path().display()))
            .stderr(File::create(&log).unwrap());
        let mut process = Process::spawn_with_scratch(&mut command, directory.path())
            .expect("mariadbd is on the PATH: install mariadb-server");

        let mut admin = None;
        eventually("MariaDB accepts connections", async || {
            let ended = process.exit_status();
            assert_eq!(ended, None, "{}", fs::read_to_string(&log).unwrap());
            admin = MySqlConnection::connect(&format!("mysql://root@127.0.0.1:{port}"))
                .await
                .ok();
            admin.is_some()
        })
        .await;

        let mut database = Self {
            port,
            admin: admin.unwrap(),
            selects_taken: 0,
            _process: process,
            _directory: directory,
        };
        database
            .run("CREATE DATABASE service CHARACTER SET utf8mb4; USE service")
            .await;
        database
    }

    pub fn url(&self) -> String {
        format!("mysql://root@127.0.0.1:{}/service", self.port)
    }

    pub async fn run(&mut self, sql: &'static str) {
        sqlx::raw_sql(sql).execute(&mut self.admin).await.unwrap();
    }

    /// The `SELECT` statements since the last call, by the server's own count.
    pub async fn take_selects(&mut self) -> u64 {
        let status = sqlx::raw_sql("SHOW GLOBAL STATUS LIKE 'Com_select'");
        let row = status.fetch_one(&mut self.admin).await.unwrap();
        let total: u64 = row.get::<&str, _>(1).parse().unwrap();
        total - std::mem::replace(&mut self.selects_taken, total)
    }
}
