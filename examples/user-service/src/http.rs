//! The routes. No handler but the readiness check knows that there is a cache.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use cacheable_runtime::Cache;
use metrics_exporter_prometheus::PrometheusHandle;
use serde::Deserialize;

use crate::posts::{self, Post};
use crate::users::{Profile, User, Users};

const MAX_IDS: usize = 500;
const MAX_TEXT: usize = 255;

type Result<T> = std::result::Result<T, Failure>;

pub fn routes(users: Users, metrics: PrometheusHandle) -> Router {
    Router::new()
        .route("/users", get(list).post(create))
        .route("/users/{id}", get(find).put(update).delete(delete))
        .route("/users/{id}/posts", post(publish))
        .route("/names/{name}", get(find_by_name))
        .route("/names/{name}/email", put(set_email))
        .route("/posts", get(list_posts))
        .route("/contacts/{ids}", get(contacts))
        .route("/ready", get(ready))
        .route("/metrics", get(async move || metrics.render()))
        .with_state(users)
}

#[derive(Deserialize)]
struct Selection {
    ids: Option<String>,
}

async fn list(
    State(users): State<Users>,
    Query(selection): Query<Selection>,
) -> Result<Json<Vec<User>>> {
    Ok(Json(match selection.ids {
        Some(ids) => users.find_many(&parse_ids(&ids)?).await?,
        None => users.list().await?,
    }))
}

async fn find(State(users): State<Users>, Path(id): Path<i64>) -> Result<Json<User>> {
    users.find(id).await?.map(Json).ok_or(Failure::NoSuchUser)
}

async fn find_by_name(State(users): State<Users>, Path(name): Path<String>) -> Result<Json<User>> {
    users
        .find_by_name(&name)
        .await?
        .map(Json)
        .ok_or(Failure::NoSuchUser)
}

async fn list_posts(State(users): State<Users>) -> Result<Json<Vec<Post>>> {
    Ok(Json(posts::list(&users.pool).await?))
}

async fn contacts(State(users): State<Users>, Path(ids): Path<String>) -> Result<String> {
    Ok(users.contacts(&parse_ids(&ids)?).await?)
}

async fn create(
    State(users): State<Users>,
    Json(profile): Json<Profile>,
) -> Result<(StatusCode, Json<User>)> {
    let user = users.create(checked(profile)?).await?;
    Ok((StatusCode::CREATED, Json(user)))
}

async fn update(
    State(users): State<Users>,
    Path(id): Path<i64>,
    Json(profile): Json<Profile>,
) -> Result<Json<User>> {
    let user = users.update(id, checked(profile)?).await?;
    user.map(Json).ok_or(Failure::NoSuchUser)
}

async fn delete(State(users): State<Users>, Path(id): Path<i64>) -> Result<StatusCode> {
    if_user_exists(users.delete(id).await?)
}

async fn set_email(
    State(users): State<Users>,
    Path(name): Path<String>,
    Json(email): Json<String>,
) -> Result<StatusCode> {
    check_text("email", &email)?;
    if_user_exists(users.set_email(&name, &email).await?)
}

async fn publish(
    State(users): State<Users>,
    Path(id): Path<i64>,
    Json(title): Json<String>,
) -> Result<StatusCode> {
    check_text("title", &title)?;
    if_user_exists(posts::create(&users.pool, id, &title).await?)
}

/// Ready without Redis too: taking every instance out of service would turn its outage into ours.
async fn ready(State(users): State<Users>) -> Result<String> {
    users.ping().await?;
    Ok(match Cache::current().ping().await {
        Ok(()) => "ready\n".to_owned(),
        Err(error) => format!("ready, without a cache: {error}\n"),
    })
}

fn parse_ids(list: &str) -> Result<Vec<i64>> {
    let parse = |id: &str| {
        id.trim()
            .parse()
            .map_err(|_| Failure::Invalid(format!("{id:?} is not an id")))
    };
    let ids: Vec<_> = list.split(',').map(parse).collect::<Result<_>>()?;
    if ids.len() > MAX_IDS {
        return Err(Failure::Invalid(format!("ask for at most {MAX_IDS} ids")));
    }
    Ok(ids)
}

fn if_user_exists(exists: bool) -> Result<StatusCode> {
    exists
        .then_some(StatusCode::NO_CONTENT)
        .ok_or(Failure::NoSuchUser)
}

fn checked(profile: Profile) -> Result<Profile> {
    check_text("name", &profile.name)?;
    check_text("email", &profile.email)?;
    Ok(profile)
}

fn check_text(field: &str, text: &str) -> Result<()> {
    match text.chars().count() {
        1..=MAX_TEXT => Ok(()),
        _ => Err(Failure::Invalid(format!(
            "{field} must have 1 to {MAX_TEXT} characters"
        ))),
    }
}

enum Failure {
    NoSuchUser,
    Invalid(String),
    Database(sqlx::Error),
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (status, reason) = match self {
            Self::NoSuchUser => (StatusCode::NOT_FOUND, "no such user".to_owned()),
            Self::Invalid(reason) => (StatusCode::BAD_REQUEST, reason),
            Self::Database(sqlx::Error::Database(error)) if error.is_unique_violation() => {
                (StatusCode::CONFLICT, "that name is taken".to_owned())
            }
            Self::Database(error) => {
                tracing::error!(%error, "a query failed");
                (
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the database failed".to_owned(),
                )
            }
        };
        (status, reason + "\n").into_response()
    }
}
