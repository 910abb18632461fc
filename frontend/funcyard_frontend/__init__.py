"""The FrontEnd: takes HTTP requests and hands each to an instance of the right app."""
