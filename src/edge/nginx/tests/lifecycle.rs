//! Restarts and crashes, of the driver and of nginx.

use tokio::net::TcpListener;

use super::peers::{Connection, ask, tcp_backend};
use super::*;

async fn serving() -> Rig {
    let rig = Rig::start().await;
    rig.listen("TCP", 8000, tcp_backend("a").await).await;
    rig
}

async fn launch_error(rig: &mut Rig) -> String {
    format!("{:#}", rig.launch().await.unwrap_err())
}

#[tokio::test]
async fn a_restarted_driver_adopts_its_nginx_without_a_reload() {
    let mut rig = serving().await;
    let master = rig.master().unwrap();
    let listeners = rig.listeners().await;
    rig.crash().await;
    assert_eq!(ask(rig.at(8000)).await.unwrap(), "a");

    rig.launch().await.unwrap();
    assert_eq!((rig.master(), rig.listeners().await), (Some(master), listeners.clone()));
    assert_eq!([rig.metric("reloads_total").await, rig.metric("starts_total").await], [0, 0]);
    rig.register(&listeners[0]["lbInfo"], tcp_backend("a").await, 10).await;
    assert_eq!(rig.metric("reloads_total").await, 0);
    rig.listen("TCP", 8001, tcp_backend("b").await).await;
    assert_eq!(ask(rig.at(8001)).await.unwrap(), "b");

    let processes: Vec<_> = master.children().chain([master]).collect();
    rig.stop().await;
    assert!(!processes.into_iter().any(Process::is_alive));
}

#[tokio::test]
async fn a_stale_pid_file_is_not_believed() {
    let mut rig = serving().await;
    rig.stop().await;
    assert_eq!(ask(rig.at(8000)).await, None);
    let other = serving().await;
    fs::copy(other.file("nginx.pid"), rig.file("nginx.pid")).unwrap();

    rig.launch().await.unwrap();
    assert_eq!(ask(rig.at(8000)).await.unwrap(), "a");
    rig.stop().await;
    assert_eq!(ask(other.at(8000)).await.unwrap(), "a");
}

#[tokio::test]
async fn a_killed_master_is_replaced_along_with_its_worker() {
    let mut rig = serving().await;
    for while_the_driver_is_down in [false, true] {
        let master = rig.master().unwrap();
        let mut held = Connection::open(rig.at(8000)).await.unwrap();
        held.ask().await.unwrap();
        if while_the_driver_is_down {
            rig.crash().await;
        }
        master.signal(Signal::SIGKILL);
        if while_the_driver_is_down {
            eventually("the end of nginx", async || !master.is_alive()).await;
            rig.launch().await.unwrap();
        }
        assert_eq!(held.read().await, None);
        eventually("a new nginx", async || rig.master().is_some_and(|new| new != master)).await;
        eventually("traffic", async || ask(rig.at(8000)).await.is_some()).await;
    }
}

#[tokio::test]
async fn a_killed_worker_is_followed_by_one_that_counts_from_zero() {
    let rig = Rig::start_within(Limits { max_connections: 16, ..Limits::default() }, |_| {}).await;
    rig.listen("TCP", 8000, tcp_backend("a").await).await;
    let mut held = Vec::new();
    for _ in 0..8 {
        let mut connection = Connection::open(rig.at(8000)).await.unwrap();
        connection.ask().await.unwrap();
        held.push(connection);
    }
    assert_eq!(ask(rig.at(8000)).await, None);
    rig.master().unwrap().children().for_each(|worker| worker.signal(Signal::SIGKILL));
    eventually("traffic", async || ask(rig.at(8000)).await.is_some()).await;
}

#[tokio::test]
async fn the_first_releases_data_folder_opens() {
    let mut rig = Rig::start().await;
    rig.stop().await;
    let backend = tcp_backend("a").await;
    rig.save_state(include_str!("first_release_state.json"), backend);

    rig.launch().await.unwrap();
    assert_eq!(ask(rig.at(8000)).await.unwrap(), "a");
    rig.deregister(&rig.listeners().await[0]["lbInfo"], backend).await;
    assert_eq!(ask(rig.at(8000)).await, None);
}

#[tokio::test]
async fn a_port_lost_while_down_holds_up_no_other() {
    let mut rig = serving().await;
    let backend = tcp_backend("b").await;
    let lost = json!({"lbInfo": rig.listen("TCP", 8001, backend).await, "backendAddr": backend});
    rig.stop().await;
    let squatter = TcpListener::bind(rig.at(8001)).await.unwrap();
    rig.launch().await.unwrap();
    rig.crash().await;
    rig.launch().await.unwrap();

    assert_eq!(ask(rig.at(8000)).await.unwrap(), "a");
    assert_fails(&rig.call("ensureBackend", lost).await, "in use");
    rig.create(rig.creation("TCP", 8002, Value::Null)).await;
    drop(squatter);
    eventually("the port", async || ask(rig.at(8001)).await.is_some()).await;
}

#[tokio::test]
async fn a_change_that_cannot_be_saved_is_undone() {
    let rig = serving().await;
    fs::create_dir(rig.file("state.new")).unwrap();
    let creation = rig.creation("TCP", 8001, Value::Null);
    assert_fails(&rig.call("createLoadBalancer", creation.clone()).await, "cannot write");
    eventually("a closed port", async || Connection::open(rig.at(8001)).await.is_none()).await;
    fs::remove_dir(rig.file("state.new")).unwrap();
    rig.create(creation).await;
}

#[tokio::test]
async fn damaged_state_is_an_error_and_stays_as_it_is() {
    let mut rig = serving().await;
    rig.stop().await;
    let good = fs::read_to_string(rig.file("state.json")).unwrap();
    for damaged in ["", &good[..good.len() / 2], &good.replace(":8000", ":8001")] {
        fs::write(rig.file("state.json"), damaged).unwrap();
        assert!(launch_error(&mut rig).await.contains("state.json is damaged"));
        assert_eq!(fs::read_to_string(rig.file("state.json")).unwrap(), damaged);
    }
}

#[tokio::test]
async fn a_start_that_would_do_harm_is_refused() {
    let mut rig = serving().await;
    let second = Server::bind(&rig.args.server).await.unwrap();
    let error = serve(second, rig.args.clone(), Limits::default(), launch_relay, async {}).await.unwrap_err();
    assert!(error.to_string().contains("another driver uses"));

    rig.stop().await;
    rig.args.addresses.remove(0);
    assert!(launch_error(&mut rig).await.contains("still has listeners"));
}
