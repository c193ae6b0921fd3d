// Package test holds the tests that use package speedtest as its callers do.
package test
