//! Generates the recording's messages from the published schema, as the author of another tool would.

fn main() {
    const SCHEMA: &str = "../docs/recording.proto";
    let schema = protox::compile([SCHEMA], ["../docs"]).expect("the recording's schema is sound");
    prost_build::compile_fds(schema).expect("the messages can be generated");
    println!("cargo::rerun-if-changed={SCHEMA}");
}
