"""What a player does to decoded frames before it shows them."""
