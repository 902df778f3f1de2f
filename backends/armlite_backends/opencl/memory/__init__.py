"""Buffers, images and imported memory."""
