// Package simredis is a model of a network and of Redis servers, Sentinels and
// clusters, for tests that run under testing/synctest. Real go-redis clients dial
// it, and it runs the Lua that they send. It opens no socket.
//
// A [World] holds everything, and runs its events one at a time. Hold the World's
// lock to call anything here; its events already do. Only the dialers and their
// connections lock it themselves.
//
// To add a command, add a line to the table in commands.go. A fault is a method,
// such as [Server.Kill] or [World.Cut]. What really happened is kept as [Fact]s,
// so that a checker need not take a client's word for it.
package simredis
