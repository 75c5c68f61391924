mod listener;
mod payload;
mod receiver;

fn delivery(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/fixtures/deliveries/{name}.json", env!("CARGO_MANIFEST_DIR"))).unwrap()
}
