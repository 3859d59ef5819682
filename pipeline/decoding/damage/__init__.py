"""Telling a cut, damaged or merely blemished file from a whole one."""
